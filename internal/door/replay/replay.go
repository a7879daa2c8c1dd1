// Package replay runs logs through rules, in memory and on the logs' own clock,
// and reports what the rules would have denied.
package replay

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// A Config says what to replay.
type Config struct {
	// Rules are on trial. Against, which may be nil, are those to compare them with.
	Rules, Against *rules.Set
	// Domain may be left out if Rules has only one.
	Domain string
	Logs   []accesslog.Log
	// Peaks also finds each key's peak use, which takes a second decision for each limit.
	Peaks bool
}

// Run replays the logs to their end.
func Run(config Config) (*Report, error) {
	domain, err := chooseDomain(config)
	if err != nil {
		return nil, err
	}
	reader, err := accesslog.NewReader(config.Logs)
	if err != nil {
		return nil, err
	}
	r := newReplay(config, domain)
	for {
		entry, err := reader.Next()
		if err != nil {
			return nil, err
		}
		if entry == nil {
			break
		}
		if err := r.add(entry); err != nil {
			reader.Skipped.Add(entry.Place, err)
		}
	}
	switch {
	case r.requests > 0:
		return r.report(reader.Skipped), nil
	case reader.Skipped.Lines > 0:
		return nil, reader.Skipped.Err("the log")
	}
	return nil, errors.New("the log is empty: give one that has requests")
}

func chooseDomain(config Config) (string, error) {
	domain, names := config.Domain, config.Rules.DomainNames()
	if domain == "" && len(names) == 1 {
		domain = names[0]
	}
	switch {
	case domain == "":
		return "", fmt.Errorf("the rules have %d domains: choose one of %s with --domain", len(names), someOf(names))
	case !slices.Contains(names, domain):
		return "", fmt.Errorf("the rules have no domain %q: choose one of %s", domain, someOf(names))
	case config.Against != nil && !slices.Contains(config.Against.DomainNames(), domain):
		return "", fmt.Errorf("the rules of --against have no domain %q, only %s: compare two versions of one domain",
			domain, someOf(config.Against.DomainNames()))
	}
	return domain, nil
}

// someOf lists the first few names.
func someOf(names []string) string {
	const most = 10
	var shown []string
	for _, name := range names[:min(len(names), most)] {
		shown = append(shown, printable(name))
	}
	list := strings.Join(shown, ", ")
	if len(names) > most {
		list += fmt.Sprintf(" and %d more", len(names)-most)
	}
	return list
}

// A gateway answers requests as /auth does, by one set of rules.
type gateway struct {
	set      *rules.Set
	domain   string
	requests *requestMaker
	space    *keyspace.Stepped
	call     engine.Call // the last one
}

func newGateway(set *rules.Set, domain string) *gateway {
	return &gateway{set: set, domain: domain, requests: newRequestMaker(set.Sources(domain)), space: keyspace.NewStepped()}
}

// match fills in the call's charges.
func (g *gateway) match(e *accesslog.Entry) error {
	request, err := g.requests.make(e)
	if err != nil {
		return err
	}
	g.call.Reset()
	g.set.ApplyRequest(&g.call, g.domain, request, 1)
	return nil
}

// decide gives the charges their verdicts.
func (g *gateway) decide(now int64) error {
	g.space.AdvanceTo(now)
	if len(g.call.Charges) > 0 {
		memory.Decide(g.space.Space, &g.call)
	}
	return g.call.Err
}

// deniedKey is the key to blame for a call that was denied.
func (g *gateway) deniedKey() string { return g.call.Charges[g.call.Binding()].Key }

// A replay is a run in progress.
type replay struct {
	trial, against *gateway
	gateways       []*gateway // those of the two that exist
	peaks          *peakMeter // may be nil

	requests, denied, unmatched int64
	first, last                 int64
	timeline                    timeline
	byRule                      map[engine.Rule]*ruleTally
	deniedBefore                int64
	newlyDenied, newlyAllowed   keyTally
}

// A ruleTally is what one rule has seen.
type ruleTally struct {
	requests int64
	keys     keySample
	denials  keyTally
}

func newReplay(config Config, domain string) *replay {
	r := &replay{trial: newGateway(config.Rules, domain), byRule: map[engine.Rule]*ruleTally{}}
	r.gateways = []*gateway{r.trial}
	if config.Against != nil {
		r.against = newGateway(config.Against, domain)
		r.gateways = append(r.gateways, r.against)
	}
	if config.Peaks {
		r.peaks = &peakMeter{space: keyspace.NewStepped()}
	}
	return r
}

// add decides one request. It matches both sets of rules first, so that a line which either refuses charges neither.
func (r *replay) add(e *accesslog.Entry) error {
	for _, g := range r.gateways {
		if err := g.match(e); err != nil {
			return err
		}
	}
	for _, g := range r.gateways {
		if err := g.decide(e.Time); err != nil {
			return err
		}
	}
	r.count(e.Time)
	if r.against != nil {
		r.compare()
	}
	return nil
}

func (r *replay) count(now int64) {
	call := &r.trial.call
	if r.requests == 0 {
		r.first = now
	}
	r.requests++
	r.last = now
	allowed := call.Allowed()
	if !allowed {
		r.denied++
	}
	if len(call.Charges) == 0 {
		r.unmatched++
	}
	r.timeline.add(now/int64(time.Second), allowed)
	for i := range call.Charges {
		r.countCharge(&call.Charges[i], now)
	}
}

func (r *replay) countCharge(charge *engine.Charge, now int64) {
	tally := r.byRule[charge.Origin.Rule]
	if tally == nil {
		tally = new(ruleTally)
		r.byRule[charge.Origin.Rule] = tally
	}
	tally.requests++
	if charge.Verdict.Denied {
		tally.denials.add(charge.Key)
	}
	hash := hashOf(charge.Key)
	var use int64
	if r.peaks != nil && tally.keys.covers(hash) {
		use = r.peaks.use(charge, now)
	}
	tally.keys.add(hash, use)
}

func (r *replay) compare() {
	allowed, allowedBefore := r.trial.call.Allowed(), r.against.call.Allowed()
	if !allowedBefore {
		r.deniedBefore++
	}
	switch {
	case allowedBefore && !allowed:
		r.newlyDenied.add(r.trial.deniedKey())
	case allowed && !allowedBefore:
		r.newlyAllowed.add(r.against.deniedKey())
	}
}
