package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
)

// A ruleLoad is a rule file, and the calls that meet all of its limits.
type ruleLoad struct {
	title       string
	descriptors string   // the file's, in YAML
	keys        []string // a call has one descriptor for each
	limits      []string // the same limits as CL.LIMIT takes them, with # for the caller's number
	force       bool
	flood       bool // only the first call is allowed; otherwise all are
}

const (
	rateAndQuota = `
  - key: account
    rate_limits:
      - {name: rate, unit: second, requests_per_unit: 100}
      - {name: monthly, algorithm: calendar, unit: month, zone: America/New_York, requests_per_unit: 100000}`
	byAddress = "\n  - {key: ip, rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 100}}"
	byAccount = "\n  - {key: account, rate_limit: {unit: minute, requests_per_unit: 100}}"

	rateLimit    = "rate:# 100 1s USING fixed"
	quotaLimit   = "monthly:# 100000 1mo USING calendar ZONE America/New_York"
	accountLimit = "account:# 100 1m USING fixed"
)

var twoLimits = ruleLoad{
	title:       "A rate and a monthly quota on one account",
	descriptors: rateAndQuota,
	keys:        []string{"account"},
	limits:      []string{rateLimit, quotaLimit},
}

var ruleLoads = []ruleLoad{
	twoLimits,
	{
		title:       "Those two, and a `gcra` limit by address",
		descriptors: rateAndQuota + byAddress,
		keys:        []string{"account", "ip"},
		limits:      []string{rateLimit, quotaLimit, "ip:# 100 1m"},
	},
	{
		title:       "A limit that all share, and one for each user",
		descriptors: "\n  - {key: site, rate_limit: {unit: minute, requests_per_unit: 100000000}}" + byAccount,
		keys:        []string{"site", "account"},
		limits:      []string{"site 100000000 1m USING fixed", accountLimit},
	},
	{
		title:       "A flood: one spent key, beside users' keys",
		descriptors: "\n  - {key: site, rate_limit: {unit: year, requests_per_unit: 1}}" + byAccount,
		keys:        []string{"site", "account"},
		limits:      []string{"site 1 365d USING fixed", accountLimit},
		flood:       true,
	},
	{
		title: "One `gcra` limit under `FORCE`",
		// A request to /auth cannot ask for FORCE, so the rule does too.
		descriptors: "\n  - {key: account, rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 100, charge: always}}",
		keys:        []string{"account"},
		limits:      []string{"account:# 100 1m"},
		force:       true,
	},
}

var sources = map[string]string{"account": "header X-Account", "ip": "client", "site": "host"}

// ruleFile writes a load's rules, and returns their path.
func (l *lab) ruleFile(ld ruleLoad) string {
	path := filepath.Join(l.dir, "api.yaml")
	text := "domain: api\nsources:\n"
	for _, key := range ld.keys {
		text += "  " + key + ": " + sources[key] + "\n"
	}
	check(os.WriteFile(path, []byte(text+"descriptors:"+ld.descriptors+"\n"), 0o600))
	return path
}

// An entrant is a contender, and the way in which it is sent a load.
type entrant struct {
	contender
	calls int
	send  sender
}

// A sender makes some calls for callers chosen at random, and counts those that are allowed. An error ends the run.
type sender func(c contender, calls int, allowed *atomic.Int64) sample

// checks measures CL.CHECK on one server.
func checks(l *lab) string {
	t := newTable("`CL.CHECK`, 50 connections, pipeline 16", "Peer", "cellproxy", "Throughput", "Peer's CPU", "Redis CPU", "Ratio", "Proxy CPU")
	for _, ld := range ruleLoads {
		proxy := l.viaProxy(l.redis(), "--rules", l.ruleFile(ld))
		peer, all := l.raceRules(ld, entrant{proxy, 200_000, pipelines(ld.checkCommand)})
		ours := all[0]
		t.row(ld.title, peer.of(rate).thousands(), ours.of(rate).thousands(), ours.over(peer, rate).ratio(),
			peer.of(redisCPU).micros(), ours.of(redisCPU).micros(), ours.over(peer, redisCPU).ratio(), ours.of(proxyCPU).micros())
		if ld.title == twoLimits.title {
			l.headline(twoLimitsRow, ours, peer)
		}
		l.stopAll()
	}
	return t.String()
}

// ruleCallers measures the same loads from Go and through /auth.
func ruleCallers(l *lab) string {
	return l.ruleTable("50 callers, each with one call under way", func(ld ruleLoad) []entrant {
		r, file := l.redis(), l.ruleFile(ld)
		inGo := contender{name: "Go's `rules`", redis: []*server{r}}
		auth := l.viaProxy(r, "--rules", file, "--http", anyAddr).named("`/auth`")
		return []entrant{{inGo, 60_000, ld.fromGo(l.ctx, r, file)}, {auth, 30_000, ld.throughAuth}}
	})
}

// rulesOnCluster measures the same loads on three masters. A rule's key cannot have a hash tag, so CL.LIMIT puts them in one slot.
func rulesOnCluster(l *lab) string {
	nodes := l.cluster(3)
	return l.ruleTable("A cluster, 50 connections, pipeline 16", func(ld ruleLoad) []entrant {
		proxy := l.viaProxy(nodes[0], "--rules", l.ruleFile(ld))
		proxy.redis = nodes
		entrants := []entrant{
			{proxy.named("`CL.CHECK`, in several slots"), 16_000, pipelines(ld.checkCommand)},
			{proxy.named("`CL.LIMIT`, all in one slot"), 48_000, pipelines(ld.limitCommand("{api}"))},
		}
		if ld.title == twoLimits.title {
			entrants = append(entrants, entrant{proxy.named("`CL.LIMIT`, a slot for each account"), 16_000, pipelines(ld.limitCommand("{#}"))})
		}
		return entrants
	})
}

// ruleTable has a row for each entrant under each load.
func (l *lab) ruleTable(title string, enter func(ruleLoad) []entrant) string {
	t := newTable(title, "By", "A second", "Redis CPU", "Ratio", "Proxy CPU")
	for _, ld := range ruleLoads {
		running := len(l.servers)
		entrants := enter(ld)
		peer, all := l.raceRules(ld, entrants...)
		first := ld.title
		for i, s := range all {
			t.row(first, entrants[i].name, s.of(rate).thousands(), s.of(redisCPU).micros(), s.over(peer, redisCPU).ratio(), s.of(proxyCPU).micros())
			first = ""
		}
		l.stopFrom(running)
	}
	return t.String()
}

// raceRules has the entrants take turns with the peer, which is sent one pipelined CL.THROTTLE a call.
func (l *lab) raceRules(ld ruleLoad, entrants ...entrant) (peer series, all []series) {
	const peerCalls = 200_000
	contenders, byName := []contender{l.peer()}, map[string]entrant{}
	for _, e := range entrants {
		contenders, byName[e.name] = append(contenders, e.contender), e
	}
	throttles := pipelines(func(n int) string {
		return strings.Join(contenders[0].verb, " ") + " " + keyNames[n] + " " + deployedLimit
	})
	all = l.race(ld.title, contenders, func(c contender) sample {
		e, isOurs := byName[c.name]
		if !isOurs {
			return l.measureAllowed(entrant{c, peerCalls, throttles}, peerCalls)
		}
		e.contender = c // which may be another binary
		l.awaitCharges(e, len(ld.limits))
		if ld.flood {
			return l.measureAllowed(e, 1)
		}
		return l.measureAllowed(e, e.calls)
	})
	return all[0], all[1:]
}

func (l *lab) measureAllowed(e entrant, want int) sample {
	var allowed atomic.Int64
	s := l.measure(e.contender, e.calls, func() sample { return e.send(e.contender, e.calls, &allowed) })
	if allowed.Load() != int64(want) {
		check(fmt.Errorf("%s allowed %d of %d calls, not %d", e.name, allowed.Load(), e.calls, want))
	}
	return s
}

// awaitCharges checks that one call writes a key for each limit. It tries again, since a window may end meanwhile.
func (l *lab) awaitCharges(e entrant, limits int) {
	l.await(fmt.Sprintf("a call by %s writes %d keys", e.name, limits), func() bool {
		l.empty(e.contender)
		e.send(e.contender, 1, new(atomic.Int64))
		keys := 0
		for _, r := range e.redis {
			keys += int(must(r.client.DBSize(l.ctx).Result()))
		}
		return keys == limits
	})
}
