package command_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/rules"
)

func TestForcedChargesAndRefunds(t *testing.T) {
	places := limitstest.Start(t)
	for name, transcript := range map[string]string{
		"a forced charge closes the budget until the hour ends": `
			CL.LIMIT b 10000 1h USING fixed COST 9900 AT 0         => 0 10000 100 0 3600000 0
			CL.LIMIT b 10000 1h USING fixed COST 500 FORCE AT 1000 => 1 10000 0 3599000 3599000 0
			CL.LIMIT b 10000 1h USING fixed COST 0 AT 3599999      => 1 10000 0 1 1 0
			CL.LIMIT b 10000 1h USING fixed COST 1 AT 3599999      => 1 10000 0 1 1 0
			CL.LIMIT b 10000 1h USING fixed COST 1 AT 3600000      => 0 10000 9999 0 3600000 0`,
		"time pays a gcra overdraft, and a refund is allowed meanwhile": `
			CL.LIMIT g 10 10s COST 30 FORCE AT 0 => 1 10 0 -1 30000 0
			CL.LIMIT g 10 10s COST -5 AT 0       => 0 10 0 0 25000 0
			CL.LIMIT g 10 10s COST 0 AT 14999    => 1 10 0 1 10001 0
			CL.LIMIT g 10 10s COST -99 AT 15000  => 0 10 10 0 0 0`,
		"a debt stops at 200 years": `
			CL.LIMIT huge 1 1d COST 9007199254740991 FORCE AT 2900000000000 => 1 1 0 -1 6307200000000 0
			CL.LIMIT huge 1 1d COST 9007199254740991 FORCE AT 2900000000000 => 1 1 0 -1 6307200000000 0
			CL.LIMIT huge 1 1d COST -9007199254740991 AT 2900000000000      => 0 1 1 0 0 0`,
		"a log's overdraft stops short of its unit numbers": `
			CL.LIMIT l 5 1m USING log COST 1000000 FORCE AT 0 => 1 5 0 -1 60000 0
			CL.LIMIT l 5 1m USING log COST 399999 FORCE AT 1  => 1 5 0 -1 60000 0
			CL.LIMIT l 5 1m USING log COST 300000 FORCE AT 2  => 1 5 0 -1 60000 0
			CL.LIMIT l 5 1m USING log COST -399997 AT 3       => 0 5 2 0 59998 0`,
		"a late refund does not enlarge the next window": `
			CL.LIMIT f 5 1m USING fixed AND s 5 1m USING sliding COST 3 AT 60000  => 0 5 2 0 60000 0
			CL.LIMIT f 5 1m USING fixed AND s 5 1m USING sliding COST -3 AT 59999 => 0 5 2 0 60001 0
			CL.LIMIT s 5 1m USING sliding COST -3 AT 60000                        => 0 5 5 0 0 0`,
		"nor does it make later calls count as older": `
			CL.LIMIT dl 9 1m USING log AND dc 9 1m USING counters COST 1 AT 0      => 0 9 8 0 60000 0
			CL.LIMIT dl 9 1m USING log AND dc 9 1m USING counters COST 4 AT 1000   => 0 9 4 0 60000 0
			CL.LIMIT dl 9 1m USING log AND dc 9 1m USING counters COST 2 AT 58000  => 0 9 2 0 60000 0
			CL.LIMIT dl 9 1m USING log AND dc 9 1m USING counters COST 2 AT 59000  => 0 9 0 0 60000 0
			CL.LIMIT dl 9 1m USING log AND dc 9 1m USING counters COST -4 AT 999   => 0 9 4 0 118001 0
			CL.LIMIT dl 9 1m USING log COST 0 AT 62000                             => 0 9 5 0 57000 0
			CL.LIMIT dc 9 1m USING counters COST 0 AT 62000                        => 0 9 5 0 58000 0`,
		"mixed signs are all or none, unless forced": `
			CL.LIMIT x 5 1m USING log AND y 5 1m USING fixed COST 4 AT 0                => 0 5 1 0 60000 0
			CL.LIMIT x 5 1m USING log TAKE -2 AND y 5 1m USING fixed COST 2 AT 0        => 1 5 1 60000 60000 1
			CL.LIMIT x 5 1m USING log COST 0 AT 0                                       => 0 5 1 0 60000 0
			CL.LIMIT x 5 1m USING log TAKE -2 AND y 5 1m USING fixed COST 2 FORCE AT 0  => 1 5 0 60000 60000 1
			CL.LIMIT x 5 1m USING log COST 0 AT 0                                       => 0 5 3 0 60000 0`,
		"PEEK neither overdraws nor refunds": `
			CL.LIMIT p 5 1m USING fixed COST 2 AT 0            => 0 5 3 0 60000 0
			CL.LIMIT p 5 1m USING fixed COST 4 FORCE PEEK AT 0 => 1 5 0 60000 60000 0
			CL.LIMIT p 5 1m USING fixed COST -2 PEEK AT 0      => 0 5 5 0 0 0
			CL.LIMIT p 5 1m USING fixed COST 0 AT 0            => 0 5 3 0 60000 0`,
		"a count of 0 allows only a refund": `
			CL.LIMIT z 0 1m FORCE   => 1 0 0 -1 0 0
			CL.LIMIT z 0 1m COST -1 => 0 0 0 0 0 0`,
	} {
		t.Run(name, func(t *testing.T) { places.Play(t, transcript) })
	}
}

func TestDatedRefundsEqualTheModel(t *testing.T) {
	places := limitstest.Start(t)
	for seed := range 20 {
		r, m, now := rand.New(rand.NewPCG(5, uint64(seed))), model{}, int64(60_000)
		specs := []spec{{key: fmt.Sprint("dated", seed), algorithm: []string{"log", "counters"}[seed%2], count: 40, burst: 40, period: 6000}}
		for range 50 {
			now += r.Int64N(500)
			a := ask{cost: 1 + r.Int64N(9), at: now, force: r.IntN(4) == 0}
			if r.IntN(3) == 0 {
				a.cost, a.at = -a.cost, now-r.Int64N(7000)
			}
			want, args := m.do(specs, a), commandFor(specs, a)
			if got := places.Do(t, args...); got != want.String() {
				t.Fatalf("%q\n got %s\nwant %s", args, got, want)
			}
		}
	}
}

func TestALogRenumbersOnlySoManyEntriesForARefund(t *testing.T) {
	places := limitstest.Start(t)
	for at := range 1001 {
		places.Do(t, fields("CL.LIMIT k 2000 1m USING log AT %d", at)...)
	}
	places.Play(t, `
		CL.LIMIT k 2000 1m USING log COST -1 AT 0 => 0 2000 999 0 61000 0
		CL.LIMIT k 2000 1m USING log COST -1 AT 1 => 0 2000 1000 0 60999 0`)
}

func TestThrottleKeepsRedisCellsRefund(t *testing.T) {
	places := limitstest.Start(t)[:2]
	for _, p := range places {
		for _, step := range []struct{ command, want string }{
			{"CL.LIMIT k 1 1d COST 9 FORCE", "1 1 0 "},
			{"CL.THROTTLE k 0 1 86400 -1", "1 1 0 "},
			{"CL.LIMIT k 1 1d COST -1", "0 1 0 0 "},
			{"CL.THROTTLE k 0 1 86400 -8", "0 1 1 "},
		} {
			if got := p.Do(t, strings.Fields(step.command)...); !strings.HasPrefix(got, step.want) {
				t.Errorf("%s: %s gives %s, want %s...", p.Name, step.command, got, step.want)
			}
		}
	}
}

func TestNoRefundsLeaveMoreThanTheLimit(t *testing.T) {
	places := limitstest.Start(t)
	for n, name := range algorithms {
		r, limit := rand.New(rand.NewPCG(7, uint64(n))), fmt.Sprintf("CL.LIMIT %s 10 1d USING %s", name, name)
		var at int64
		for range 20 {
			at += r.Int64N(day / 4)
			places.Do(t, fields("%s COST %d FORCE AT %d", limit, r.IntN(15), at)...)
			for range r.IntN(4) {
				places.Do(t, fields("%s COST -%d AT %d", limit, r.IntN(30), max(0, at-pick[int64](r, 0, 0, day)))...)
			}
			places.Do(t, fields("%s COST 10 FORCE AT %d", limit, at)...)
			if got := places.Do(t, fields("%s AT %d", limit, at)...); !strings.HasPrefix(got, "1 ") {
				t.Fatalf("%s admitted an eleventh unit at %d: %s", name, at, got)
			}
		}
	}
}

func TestARefundIsAllowedUnderEveryPolicyThatAnswers(t *testing.T) {
	for _, limit := range []string{"5 1m", "5 1m USING log", "0 1m", "5 1m BURST 0"} {
		for _, mode := range []policy.Mode{policy.Allow, policy.Deny, policy.Local} {
			c := parse(t, new(limitstest.Place), "CL.LIMIT k %s COST -9", limit)
			c.Err = engine.ErrOutage
			policy.New(mode, 10).Answer(&engine.Request{}, c)
			if reply := strings.Fields(limitstest.Reply(c)); reply[0] != "0" || reply[3] != "0" {
				t.Errorf("%s under mode %d: %s", limit, mode, reply)
			}
		}
	}
}

func TestEachRuleFollowsItsOwnOutagePolicy(t *testing.T) {
	set, _, err := rules.Options{}.Load("testdata/outage.yaml")
	if err != nil {
		t.Fatal(err)
	}
	p, fallback := &limitstest.Place{Rules: set}, policy.New(policy.Error, 100)
	for _, step := range []struct{ why, request, want string }{
		{"a rule outranks the proxy", "allow=1", "0 2 1"},
		{"a rule with no policy has the proxy's", "plain=1", "ERR"},
		{"an error outranks an allowance", "allow=1 AND plain=1", "ERR"},
		{"a denial outranks an error", "plain=1 AND deny=1", "1 2 0"},
		{"a shadow rule causes no error", "allow=1 AND trial=1", "0 2 1"},
		{"a denial charges no local limit", "local=1 AND deny=1", "1 2 0"},
		{"nor does an error", "local=1 AND plain=1", "ERR"},
		{"an allowance does", "local=1 TAKE 2 AND allow=1", "0 2 0"},
		{"a local denial outranks an error", "local=1 AND plain=1", "1 2 0"},
		{"a forced local limit is charged despite a denial", "local=2 TAKE 3 AND deny=1 FORCE", "1 2 0"},
		{"and is then overdrawn", "local=2 COST 0", "1 2 0"},
	} {
		c := parse(t, p, "CL.CHECK d %s AT 0", step.request)
		c.Err = engine.ErrOutage
		fallback.Answer(&engine.Request{}, c)
		if got := limitstest.Reply(c); !strings.HasPrefix(got, step.want+" ") {
			t.Errorf("%s: %s gives %s, want %s...", step.why, step.request, got, step.want)
		}
	}
}

func TestTheDocumentedRightsAreEnough(t *testing.T) {
	page, err := os.ReadFile("../../docs/reference/limiters.md")
	if err != nil {
		t.Fatal(err)
	}
	p := limitstest.Start(t)[1]
	admin := redis.NewClient(&redis.Options{Addr: p.Client.Options().Addr, Username: "admin", Password: "secret"})
	defer admin.Close()
	p.Client.Do(t.Context(), "ACL", "SETUSER", "admin", "on", ">secret", "+@all")
	overdraw := func(algorithm string) (commands []string) {
		for _, cost := range []int{1, 1, 1, 1, -1, -9} {
			commands = append(commands, fmt.Sprintf("CL.LIMIT %s 2 1d USING %[1]s COST %d FORCE AT 0", algorithm, cost))
		}
		return commands
	}
	_, permissions, _ := strings.Cut(string(page), "## Redis permissions")
	for rows, commands := range map[string][]string{
		"`gcra`|A refund .*": overdraw("gcra"),
		"`log`|A refund .*":  overdraw("log"),
		"`counters`":         overdraw("counters"),
		".*`calendar`":       append(overdraw("calendar"), "CL.LIMIT live 2 1d USING calendar"),
		"`CL.ACQUIRE`.*":     {"CL.ACQUIRE k 2 1h a", "CL.ACQUIRE k 2 1h b", "CL.ACQUIRE k 2 1h c", "CL.RELEASE k a", "CL.RELEASE k b"},
	} {
		rights := []any{"ACL", "SETUSER", "default", "-@all", "+eval", "+evalsha", "+select"}
		for _, row := range regexp.MustCompile(`(?m)^\| (?:`+rows+`) \| ([^.|]*)`).FindAllStringSubmatch(permissions, -1) {
			for _, name := range regexp.MustCompile(`[A-Z]{3,}`).FindAllString(row[1], -1) {
				rights = append(rights, "+"+name)
			}
		}
		if err := admin.Do(t.Context(), rights...).Err(); err != nil {
			t.Fatal(rights, err)
		}
		for _, command := range commands {
			if got := p.Do(t, strings.Fields(command)...); got[0] != '0' && got[0] != '1' {
				t.Errorf("%s, with %v: %s", command, rights, got)
			}
		}
	}
}
