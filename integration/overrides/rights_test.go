package overrides

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestACallerHasOnlyItsOwnRights(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	admin := harness.Dial(t, server.Addr)
	admin.Expect("ACL SETUSER proxy on >pw ~* +@all", "OK", "ACL SETUSER app on >pw ~cl:*:d:user=own* ~cl:*:d:guess=* +@all", "OK",
		"ACL SETUSER oncall on >pw ~cl:overrides +eval +hget +hset +hdel +hscan", "OK", "ACL SETUSER default off", "OK")
	p := startOn(t, "redis://proxy:pw@"+server.Addr)
	signIn := func(user string) *harness.Wire {
		w := harness.Dial(t, p.Address)
		w.Expect("AUTH "+user+" pw", "OK")
		return w
	}
	root, app, onCall := signIn("proxy"), signIn("app"), signIn("oncall")
	onCall.Expect("CL.BAN d user=bad FOR 1h", "OK", "CL.OVERRIDE d user=x COUNT 5", "OK", "CL.LIFT d user=x", "1", "CL.OVERRIDES d 0", "[0 [[...]]]", "CL.USAGE d 0", "-NOPERM ...")
	root.Expect("CL.CHECK d user=other", "[0 ...]", "CL.CHECK d user=own", "[0 ...]")

	for _, command := range []string{"CL.OVERRIDE d user=own COUNT 99", "CL.BAN d user=other FOR 1h", "CL.LIFT d user=bad", "CL.OVERRIDES d 0"} {
		for _, deliver := range harness.Deliveries {
			deliver(app, command, "-NOPERM ...")
		}
		harness.Dial(t, p.Address).Expect(command, "-NOAUTH ...")
	}
	harness.Dial(t, p.Address).Expect("CL.USAGE d 0", "-NOAUTH ...", "CL.CHECK d user=bad", "-NOAUTH ...")
	// A pipeline's change belongs to the user of its place in it.
	signIn("proxy").Expect("AUTH app pw", "OK", "CL.LIFT d user=bad", "-NOPERM ...", "AUTH proxy pw", "OK")
	root.Expect("CL.OVERRIDES d 0", "[0 [[descriptor [user=bad] kind ban note  until ...]]]", "CL.CHECK d user=own PEEK", "[0 2 0 ...]")

	if seen := readAll(app, "CL.USAGE", "d", ""); len(seen) != 1 || !strings.Contains(seen[0], "user=own") || len(readAll(root, "CL.USAGE", "d", "")) != 2 {
		t.Errorf("the user sees %q", seen)
	}

	// ban_for is the rules' doing, and takes the proxy's right.
	app.Expect("CL.CHECK d guess=a COST 2", "[1 ...]")
	await(root, "CL.OVERRIDES d 0", "[0 [...kind ban_for...]]")
}

func TestAProxyThatMayNotReadThemSaysSoAndSetsNone(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	admin := harness.Dial(t, server.Addr)
	admin.Expect("ACL SETUSER proxy on >pw ~cl:*:*:* ~cellproxy:* +@all", "OK")
	upstream := "redis://proxy:pw@" + server.Addr
	p := startOn(t, upstream)
	w := harness.Dial(t, p.Address)
	w.Expect("CL.BAN d user=a FOR 1h", "-ERR this process may not read cl:overrides...", "EXISTS cl:overrides", "0", "CL.CHECK d user=a", "[0 2 1 ...]")
	if strings.Count(p.Logs.String(), "does not let this process read") != 1 || p.Metric("cellproxy_overrides_forbidden") != 1 {
		t.Errorf("the metric is %v", p.Metric("cellproxy_overrides_forbidden"))
	}
	doctor := func(want string) {
		t.Helper()
		if status, report := harness.RunToEnd(t, nil, "doctor", "--upstream", upstream); status != 0 || !strings.Contains(report, want) {
			t.Errorf("doctor exits with %d, and says:\n%s", status, report)
		}
	}
	doctor("grant +hmget +hscan ~cl:overrides")
	admin.Expect("ACL SETUSER proxy ~cl:overrides -hdel", "OK")
	doctor("With --rules, grant +hdel.")
	admin.Expect("ACL SETUSER proxy +hdel", "OK")
	doctor("may read and change them")

	w.Expect("EXISTS cl:overrides", "0", "CL.BAN d user=a FOR 1h", "OK", "CL.CHECK d user=a", bannedAnHour)
	if p.Metric("cellproxy_overrides_forbidden") != 0 {
		t.Error("the metric stays up")
	}
}
