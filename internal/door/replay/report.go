package replay

import (
	"cmp"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// A Report is what a replay found. Its JSON is the output of --json, so the names are permanent.
type Report struct {
	Domain   string    `json:"domain"`
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	Requests int64     `json:"requests"`
	Denied   int64     `json:"denied"`
	// Unmatched requests met no limit.
	Unmatched int64 `json:"unmatched"`
	// Skipped lines are not among the requests. Problems names the first few.
	Skipped  int64    `json:"skipped"`
	Problems []string `json:"problems,omitempty"`
	// Messages are the log's other lines, such as a server's errors.
	Messages int64    `json:"messages"`
	Warnings []string `json:"warnings,omitempty"`
	// Formats says how the logs were read, and Columns where the time and each key and cost were found.
	Formats []string            `json:"formats"`
	Columns map[string][]string `json:"columns"`
	Rules   []RuleReport        `json:"rules"`
	// Banned has the requests that a ban denied. It is nil if no rule has ban_for.
	Banned  *Denials    `json:"banned,omitempty"`
	Against *Comparison `json:"against,omitempty"`

	timeline timeline
}

// A RuleReport is about one limit. A request that is over two limits is denied by both.
type RuleReport struct {
	Rule   string `json:"rule"`
	Source string `json:"source"`
	Limit  string `json:"limit"`
	// NotReplayed is why the figures say nothing of the limit, if they do not.
	NotReplayed string `json:"not_replayed,omitempty"`
	// Shadow says that the denied requests were only over the limit, as shadow mode counts them.
	Shadow     bool  `json:"shadow"`
	Requests   int64 `json:"requests"`
	Denied     int64 `json:"denied"`
	Keys       int64 `json:"keys"`
	KeysDenied int64 `json:"keys_denied"`
	// KeysEstimated and KeysDeniedEstimated mark counts that come from a sample.
	KeysEstimated       bool `json:"keys_estimated,omitempty"`
	KeysDeniedEstimated bool `json:"keys_denied_estimated,omitempty"`
	TopKeys
	// Peak is nil for a limit of 0, and for one that no request met.
	Peak *Peak `json:"peak,omitempty"`
	// Cost is nil for a limit on requests.
	Cost *CostReport `json:"cost,omitempty"`

	rule *rules.Rule
}

// A CostReport has the final amounts of the requests that met a limit, and of those that it denied.
type CostReport struct {
	Name   string `json:"name"`
	Amount int64  `json:"amount"`
	Denied int64  `json:"denied"`
}

// TopKeys lists the keys with the most requests of some kind.
type TopKeys struct {
	Top []KeyCount `json:"top"`
	// Shortfall is the most by which a count in Top may be too low.
	Shortfall int64 `json:"top_shortfall,omitempty"`
}

// A KeyCount is a number of requests for one key.
type KeyCount struct {
	Key string `json:"key"`
	// Descriptor is the key as people read it, such as "path=/login ip=192.0.2.1".
	Descriptor string `json:"descriptor"`
	Requests   int64  `json:"requests"`
}

// A Comparison has the requests that two sets of rules answer differently.
type Comparison struct {
	// Denied is by the rules of Config.Against.
	Denied       int64   `json:"denied"`
	NewlyDenied  Denials `json:"newly_denied"`
	NewlyAllowed Denials `json:"newly_allowed"`
}

// Denials are some requests, by the key that denies or denied each.
type Denials struct {
	Requests      int64 `json:"requests"`
	Keys          int64 `json:"keys"`
	KeysEstimated bool  `json:"keys_estimated,omitempty"`
	TopKeys
}

func (t *keyTally) denials() Denials {
	return Denials{Requests: t.requests, Keys: t.distinct.count(), KeysEstimated: t.distinct.estimated(), TopKeys: TopKeys{t.top(), t.shortfall}}
}

func (r *replay) finishReport(read *reading) *Report {
	report := &r.report
	report.Domain, report.Rules = r.trial.domain, []RuleReport{}
	report.Skipped, report.Problems, report.Messages = read.skipped.Lines, read.skipped.Problems, read.skipped.Messages
	report.Formats, report.Columns, report.Warnings = read.formats, read.foundColumns(), read.warnings()
	for _, rule := range r.trial.limits {
		report.Rules = append(report.Rules, r.ruleReport(rule))
	}
	if brief := report.briefRules(); brief != nil && !read.fractions {
		report.Warnings = append(report.Warnings, "the log's times are whole seconds, which is too coarse for "+someOf(brief)+": log milliseconds")
	}
	if r.trial.banning != nil {
		report.Banned = new(r.banned.denials())
	}
	if r.against != nil {
		report.Against.NewlyDenied, report.Against.NewlyAllowed = r.newlyDenied.denials(), r.newlyAllowed.denials()
		if slices.ContainsFunc(r.against.limits, func(rule *rules.Rule) bool { return rule.Concurrent }) {
			report.Warnings = append(report.Warnings, "for --against, the limits on concurrent requests are not replayed")
		}
	}
	return report
}

func (r *replay) ruleReport(rule *rules.Rule) RuleReport {
	tally, use := cmp.Or(r.byRule[rule], new(ruleTally)), r.peaks.useOf(rule)
	denials := tally.denied.denials()
	report := RuleReport{
		Rule: rule.Label, Source: rule.Place(), Limit: describeLimit(rule), Shadow: rule.Shadow,
		Requests: tally.requests, Denied: denials.Requests, TopKeys: denials.TopKeys,
		Keys: use.keys.count(), KeysEstimated: use.keys.estimated(), KeysDenied: denials.Keys, KeysDeniedEstimated: denials.KeysEstimated,
		NotReplayed: r.trial.whyNotReplayed(rule), rule: rule,
	}
	// Two estimates can cross.
	report.Keys = max(report.Keys, report.KeysDenied)
	if rule.Count > 0 {
		report.Peak = use.peak()
	}
	if rule.Cost != nil {
		report.Cost = &CostReport{rule.Cost.Name, tally.amount, tally.amountDenied}
	}
	return report
}

// briefRules names the limits whose answers depend much on when in a second each request came.
func (r *Report) briefRules() (names []string) {
	const fewSeconds = 5
	for _, met := range r.Met() {
		rule := met.rule
		if rule.Count == 0 || rule.Period == 0 {
			continue
		}
		refill := rule.Period.Seconds() * float64(rule.Burst) / float64(rule.Count)
		wholeWindows := rule.Algorithm == fixed.Algorithm.Name && rule.Period%time.Second == 0
		if refill < fewSeconds && !wholeWindows {
			names = append(names, met.Rule)
		}
	}
	return names
}

// Allowed is the number of requests that were not denied.
func (r *Report) Allowed() int64 { return r.Requests - r.Denied }

// Met returns the rules that some request met.
func (r *Report) Met() []RuleReport {
	return slices.DeleteFunc(slices.Clone(r.Rules), func(rule RuleReport) bool { return rule.Requests == 0 })
}
