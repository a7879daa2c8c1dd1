package command_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/dev/lua54"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// These tests have two versions of one rule take turns on a key, as two proxies do in a rolling update.

// A version is a limit on the key "user", in a domain that also has a roomy limit on "other".
type version struct {
	*rules.Set
	count, period int64
}

func newVersion(t *testing.T, count, period int64, fields string) version {
	t.Helper()
	path := filepath.Join(t.TempDir(), "api.yaml")
	text := fmt.Sprintf(`{domain: api, descriptors: [
		{key: user, rate_limit: {requests_per_unit: %d, %s}},
		{key: other, rate_limit: {requests_per_unit: 1000000, unit: second}}]}`, count, fields)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	set, _, err := rules.Options{}.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return version{set, count, period}
}

func randomVersion(t *testing.T, r *rand.Rand, algorithm string) version {
	count, charge := 1+r.Int64N(12), pick(r, "allowed", "allowed", "always")
	if algorithm == "calendar" {
		days := pick[int64](r, 1, 7, 30)
		return newVersion(t, count, days*day, fmt.Sprintf("algorithm: calendar, period: %dd, since: 2027-01-0%d, zone: %s, charge: %s",
			days, 1+r.IntN(9), pick(r, "UTC", "Asia/Tokyo"), charge))
	}
	period := pick[int64](r, 1000, 1020, 60_000, 90_000, 3_600_000, day)
	return newVersion(t, count, period, fmt.Sprintf("algorithm: %s, period: %dms, charge: %s", algorithm, period, charge))
}

// check sends CL.CHECK to every place under this version, and returns the reply on which they agree.
func (v version) check(t *testing.T, places limitstest.Places, format string, args ...any) (limited bool, wait int64) {
	t.Helper()
	for _, p := range places {
		p.Rules = v.Set
	}
	reply := strings.Fields(places.Do(t, fields("CL.CHECK api "+format, args...)...))
	wait, err := strconv.ParseInt(reply[3], 10, 64)
	if err != nil {
		t.Fatal(reply)
	}
	return reply[0] == "1", wait
}

func TestTwoVersionsOfARuleAdmitNoMoreThanBothTogether(t *testing.T) {
	places := limitstest.Start(t)[:2]
	for n, algorithm := range algorithms {
		t.Run(algorithm, func(t *testing.T) {
			for seed := range lua54.Sample(t, 20) {
				r := rand.New(rand.NewPCG(uint64(n), uint64(seed)))
				a, b := randomVersion(t, r, algorithm), randomVersion(t, r, algorithm)
				// The calls span a twentieth of the shorter period, so at most one window of each ends.
				at, step := 1_800_000_000_000+r.Int64N(30*day), min(a.period, b.period)/1200
				var admitted int64
				for range 60 {
					at += r.Int64N(step + 1)
					if limited, _ := pick(r, a, b).check(t, places, "user=%d %s AT %d", seed, pick(r, "", "AND other=1"), at); !limited {
						admitted++
					}
				}
				if admitted < min(a.count, b.count) || admitted > a.count+b.count {
					t.Fatalf("seed %d: %d admitted by %d in %d ms and %d in %d ms", seed, admitted, a.count, a.period, b.count, b.period)
				}
			}
		})
	}
}

func TestAChangedRuleHoldsACallerForOneNewPeriodAtMost(t *testing.T) {
	places := limitstest.Start(t)[:2]
	for n, algorithm := range algorithms[1:] { // gcra's debt is time, which no period bounds
		t.Run(algorithm, func(t *testing.T) {
			held := 0
			for seed := range lua54.Sample(t, 40) {
				r := rand.New(rand.NewPCG(uint64(n), uint64(seed)))
				old, next := randomVersion(t, r, algorithm), randomVersion(t, r, algorithm)
				if old.period == next.period && algorithm != "calendar" {
					continue
				}
				at, others := 1_800_000_000_000+r.Int64N(30*day), pick(r, "", "AND other=1")
				old.check(t, places, "user=%d COST 1000 FORCE AT %d", seed, at)
				limited, wait := next.check(t, places, "user=%d %s COST 0 AT %d", seed, others, at)
				if limited {
					held++
				}
				most := next.period
				if algorithm == "counters" { // which counts any call for up to one slice too long
					most = 61 * ((next.period + 59) / 60)
				}
				if wait > most {
					t.Fatalf("seed %d: a wait of %d ms under a period of %d", seed, wait, next.period)
				}
				if limited, _ = next.check(t, places, "user=%d %s AT %d", seed, others, at+max(wait, next.period+1)); limited {
					t.Fatalf("seed %d: still denied after a wait of %d ms, under a period of %d", seed, wait, next.period)
				}
			}
			if held < lua54.Sample(t, 16) {
				t.Errorf("only %d callers were held at all", held)
			}
		})
	}
}

func TestGoAndLuaCarryACountOverAlike(t *testing.T) {
	places := limitstest.Start(t)[:2]
	for n, algorithm := range algorithms[1:] {
		for seed := range lua54.Sample(t, 16) {
			r := rand.New(rand.NewPCG(uint64(n), uint64(seed)))
			a, b := randomVersion(t, r, algorithm), randomVersion(t, r, algorithm)
			at, key := pick[int64](r, 0, 1_800_000_000_000), fmt.Sprintf("cl:%s:api:user=%d", algorithm, seed)
			for range 50 {
				period := pick(r, a, b).period
				at = max(0, at+pick(r, 0, 1, r.Int64N(period/20), r.Int64N(period/20), r.Int64N(period), -r.Int64N(period/20)))
				pick(r, a, b).check(t, places, "user=%d %s COST %d %s AT %d",
					seed, pick(r, "", "AND other=1"), pick(r, 1, 1, 1, 2, 0, -1, 20), pick(r, "", "", "", "PEEK", "FORCE"), at)
				if inGo, inLua := places[0].Text(t, key), places[1].Text(t, key); inGo != inLua {
					t.Fatalf("%s: memory holds %q and Redis %q", key, inGo, inLua)
				}
			}
		}
	}
}

// With no AT, calls take the short ways: the batch script, and counting in place.
func TestABatchCarriesACountOverAsItsCallsWould(t *testing.T) {
	places := limitstest.Start(t)[:2]
	for algorithm, periods := range map[string][]string{
		// None of these windows ends during a test.
		"fixed":    {"period: 73000d", "period: 70000d", "period: 60000d, charge: always"},
		"sliding":  {"period: 73000d", "period: 70000d"},
		"calendar": {"period: 700d, since: " + daysAgo(100), "period: 700d, since: " + daysAgo(200), "period: 600d, since: " + daysAgo(100)},
	} {
		for seed := range lua54.Sample(t, 12) {
			r := rand.New(rand.NewPCG(7, uint64(seed)))
			var versions []version
			var together int64
			for _, period := range periods {
				v := newVersion(t, 1+r.Int64N(12), 0, "algorithm: "+algorithm+", "+period)
				versions, together = append(versions, v), together+v.count
			}
			var admitted int64
			for range 12 {
				var inGo, inLua []*engine.Call
				for range 1 + r.IntN(8) {
					places[0].Rules = pick(r, versions...).Set
					c := parse(t, places[0], "CL.CHECK api user=%d COST %d", seed, pick(r, 1, 1, 2))
					c.Strict = r.IntN(8) == 0
					inGo, inLua = append(inGo, c), append(inLua, c.Clone())
				}
				places[0].Decide(t, inGo...)
				places[1].Decide(t, inLua...)
				for i, c := range inGo {
					// The times in a reply depend on the clock.
					if got, want := strings.Fields(limitstest.Reply(inLua[i]))[:3], strings.Fields(limitstest.Reply(c))[:3]; !slices.Equal(got, want) {
						t.Fatalf("%s, seed %d: Redis answers %v, and memory %v", algorithm, seed, got, want)
					}
					if c.Allowed() {
						admitted += c.Charges[0].Cost
					}
				}
				key := inGo[0].Key()
				if got, want := places[1].Text(t, key), places[0].Text(t, key); got != want {
					t.Fatalf("%s: Redis holds %q, and memory %q", key, got, want)
				}
			}
			if admitted > together {
				t.Fatalf("%s, seed %d: %d admitted by limits of %d together", algorithm, seed, admitted, together)
			}
		}
	}
}

// Strict is how "cellproxy envoy" charges under STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT.
func TestAStrictDenialByALowerCountWipesNothing(t *testing.T) {
	for _, p := range limitstest.Start(t)[:2] {
		for _, algorithm := range algorithms {
			limit := "unit: day, algorithm: " + algorithm
			versions, admitted := []version{newVersion(t, 2, day, limit), newVersion(t, 10, day, limit)}, 0
			for turn := range 60 {
				p.Rules = versions[turn%2].Set
				c := parse(t, p, "CL.CHECK api user=1 AT 0")
				c.Strict = true
				if p.Decide(t, c); c.Allowed() {
					admitted++
				}
			}
			if admitted > 12 {
				t.Errorf("%s, %s: %d admitted by limits of 2 and 10", p.Name, algorithm, admitted)
			}
		}
	}
}

func daysAgo(days int) string { return time.Now().AddDate(0, 0, -days).Format(time.DateOnly) }

func TestOnlyARealCallMovesACount(t *testing.T) {
	places := limitstest.Start(t)[:2]
	daily, hourly := newVersion(t, 5, day, "unit: day"), newVersion(t, 5, day/24, "unit: hour")
	const key, noon = "cl:fixed:api:user=1", day / 2
	daily.check(t, places, "user=1 COST 5 AT %d", noon)
	for _, step := range []struct{ call, stored string }{
		{fmt.Sprint("PEEK AT ", noon), "f:86400000:0:5"},
		{"COST -1 AT 0", "f:86400000:0:5"}, // a late refund would move it to a window that has ended
		{fmt.Sprint("AND other=1 AT ", noon), "f:3600000:12:5"},
	} {
		hourly.check(t, places, "user=1 %s", step.call)
		for _, p := range places {
			if got := p.Text(t, key); got != step.stored {
				t.Errorf("after %s, %s holds %s, want %s", step.call, p.Name, got, step.stored)
			}
		}
	}
}

// On a cluster, a call across slots first only looks at its keys.
func TestADeniedCallThatIsSplitMovesACount(t *testing.T) {
	daily, hourly := newVersion(t, 5, day, "unit: day"), newVersion(t, 5, day/24, "unit: hour")
	for _, p := range limitstest.Start(t)[:2] {
		for user, cost := range []int{1, 0} {
			daily.check(t, limitstest.Places{p}, "user=%d COST 6 FORCE AT 0", user)
			p.Rules = hourly.Set
			c := parse(t, p, "CL.CHECK api user=%d AND other=1 COST %d AT 0", user, cost)
			engine.Split(c, func(parts []*engine.Call) { p.Decide(t, parts...) })
			if got := p.Text(t, c.Key()); c.Allowed() || got != "f:3600000:0:6" {
				t.Errorf("%s, cost %d: allowed is %v, and the key holds %s", p.Name, cost, c.Allowed(), got)
			}
		}
	}
}
