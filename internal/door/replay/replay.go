// Package replay runs logs through rules, in memory and on the logs' own clock,
// and reports what the rules would have denied.
//
// A replay has two passes. The first, in read.go, takes from each line the values that the rules need, and
// gives them to a sorter. The second, in this file, decides the requests in order of time, and counts.
package replay

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A Config says what to replay.
type Config struct {
	// Rules are on trial. Against, which may be nil, are those to compare them with.
	Rules, Against *rules.Set
	// Domain may be left out if Rules has only one.
	Domain string
	Logs   []accesslog.Log
	// Columns are the values of --column, and Pattern, which may be nil, that of --pattern.
	Columns        []string
	Pattern        *regexp.Regexp
	TrustedProxies []netip.Prefix
	// Progress, if set, is called for each request once the logs have been read.
	Progress func(decided, requests int64)
}

// Run replays the logs to their end.
func Run(config Config) (*Report, error) {
	domain, err := chooseDomain(config)
	if err != nil {
		return nil, err
	}
	r := newReplay(config, domain)
	read, err := newReading(config, r.gateways)
	if err != nil {
		return nil, err
	}
	defer read.sorter.close()
	if err := read.readAll(config.Logs); err != nil {
		return nil, err
	}
	r.peaks = startPeakMeter()
	err = read.sorter.drain(func(now int64, values []string) error {
		if config.Progress != nil {
			config.Progress(r.report.Requests, read.requests)
		}
		return r.add(now, values)
	})
	if err := cmp.Or(err, r.peaks.finish()); err != nil {
		return nil, err
	}
	return r.finishReport(read), nil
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

// A replay is a run in progress.
type replay struct {
	trial, against *gateway
	gateways       []*gateway // those of the two that exist
	peaks          *peakMeter

	// report has its totals and its timeline so far. The rest of it is made from the tallies at the end.
	report                            Report
	byRule                            map[engine.Rule]*ruleTally
	banned, newlyDenied, newlyAllowed keyTally
}

// A ruleTally is what one rule has seen.
type ruleTally struct {
	requests int64
	// amount adds up what the requests cost in the end, and amountDenied what those that the rule denied would have.
	amount, amountDenied int64
	denied               keyTally
}

func newReplay(config Config, domain string) *replay {
	r := &replay{trial: newGateway(config.Rules, domain), byRule: map[engine.Rule]*ruleTally{}}
	r.gateways = []*gateway{r.trial}
	if config.Against != nil {
		r.against = newGateway(config.Against, domain)
		r.gateways = append(r.gateways, r.against)
		r.report.Against = new(Comparison)
	}
	return r
}

// add decides one request, from the values that the gateways read.
func (r *replay) add(now int64, values []string) (err error) {
	for _, g := range r.gateways {
		if values, err = g.decide(now, values); err != nil {
			return err
		}
	}
	if r.against != nil {
		r.compare()
	}
	r.count(now)
	return nil
}

func (r *replay) count(now int64) {
	call, report := &r.trial.call, &r.report
	report.Requests++
	report.To = time.Unix(0, now).UTC()
	if report.Requests == 1 {
		report.From = report.To
	}
	if step := report.timeline.stepAt(now); r.trial.allowed() {
		step.allowed++
	} else {
		step.denied++
		report.Denied++
	}
	if r.trial.banned() {
		r.banned.add(r.trial.deniedKey())
	} else if len(call.Charges) == 0 {
		report.Unmatched++
	}
	for i := range call.Charges {
		r.countCharge(&call.Charges[i], &r.trial.exchange)
	}
}

func (r *replay) countCharge(charge *engine.Charge, x *exchange) {
	tally, amount := r.byRule[charge.Origin.Rule], x.finalAmount(charge)
	if tally == nil {
		tally = new(ruleTally)
		r.byRule[charge.Origin.Rule] = tally
	}
	tally.requests++
	tally.amount = addAmounts(tally.amount, amount)
	if charge.Verdict.Denied {
		tally.denied.add(charge.Key)
		tally.amountDenied = addAmounts(tally.amountDenied, amount)
	}
	r.peaks.add(charge, x)
}

func (r *replay) compare() {
	allowed, allowedBefore := r.trial.allowed(), r.against.allowed()
	if !allowedBefore {
		r.report.Against.Denied++
	}
	switch {
	case allowedBefore && !allowed:
		r.newlyDenied.add(r.trial.deniedKey())
	case allowed && !allowedBefore:
		r.newlyAllowed.add(r.against.deniedKey())
	}
}
