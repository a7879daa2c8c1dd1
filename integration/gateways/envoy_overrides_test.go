package gateways

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestEnvoyCommandHonoursOverridesAndBans(t *testing.T) {
	t.Parallel()
	const rules = "domain: d\ndescriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 1, ban_for: 1h}}]\n"
	server := testredis.Start(t)
	admin := harness.Dial(t, server.Addr)
	admin.Expect("HSET own:cl:overrides override:d:user=big count=9 ban:d:user=bad until=4102444800000", "2")
	start := func(mode string) harness.Service {
		return harness.OverGRPC(t, startEnvoyCommand(t, rules, "REDIS_URL="+server.Addr, "CACHE_KEY_PREFIX=own:", mode+"=true").grpc)
	}
	// A second denial by the limit itself shows that the first has banned nobody.
	start("SHADOW_MODE").Expect("user=a hits:2", "OK: OVER 0/1 YEAR", "user=a", "OK: OVER 0/1 YEAR")
	// Under QUOTA_MODE, a descriptor with no limit lets a request past every limit, but not past a ban.
	start("QUOTA_MODE").Expect(
		"user=big", "OK: OK 8/9 YEAR",
		"other=1 AND user=bad", "OVER: OK -, OVER 0/0 ...",
		"other=1 AND user=a", "OK: OK -, OVER 0/1 YEAR",
		"user=a", "OVER: OVER 0/1 YEAR",
		"user=a", "OVER: OVER 0/0 ...",
	)
}
