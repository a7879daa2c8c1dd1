package log_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// These tests also run the algorithm's Lua, on Redis.

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

func TestAForcedLogKeepsFewEntriesAndAllItsUnits(t *testing.T) {
	places := limitstest.Start(t)
	for at := range 50 {
		places.Do(t, strings.Fields(fmt.Sprintf("CL.LIMIT k 5 1m USING log FORCE AT %d", at))...)
	}
	if entries := len(places[1].Contents(t, "k")) - 1; entries != 6 {
		t.Errorf("the log has %d entries, want 6", entries)
	}
	places.Play(t, "CL.LIMIT k 5 1m USING log COST -47 AT 50 => 0 5 2 0 59994 0")
}

func TestAFullLogTakesFewCommands(t *testing.T) {
	p := limitstest.Start(t)[1]
	const entries = 100_000
	err := p.Client.Eval(t.Context(), `
		for i = 1, ARGV[1] - 1 do redis.call('RPUSH', KEYS[1], string.format('%d%06d', i, (950000 + i) % 1e6)) end
		return redis.call('RPUSH', KEYS[1], 'log:3600000:100000:50001:100000050000')`, []string{"k"}, entries).Err()
	if err != nil {
		t.Fatal(err)
	}
	p.Client.ConfigResetStat(t.Context())
	limitstest.Places{p}.Play(t, `
		CL.LIMIT k 100000 1h USING log COST 70000 AT 100000        => 1 100000 0 3570000 3600000 0
		CL.LIMIT k 100000 1h USING log COST 40000 STRICT AT 100000 => 1 100000 0 3580000 3600000 0
		CL.LIMIT k 100000 1h USING log COST 50000 AT 3690000       => 0 100000 0 0 3600000 0`)
	var reads int
	if _, err := fmt.Sscanf(p.Client.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_lindex"), "calls=%d", &reads); err != nil || reads > 160 {
		t.Errorf("three calls read %d entries (%v)", reads, err)
	}
	if got := p.Client.LLen(t.Context(), "k").Val(); got != 10_002 {
		t.Errorf("%d entries are left, want 10002", got)
	}
}
