package replay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/accesslog"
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
	Skipped  int64        `json:"skipped"`
	Problems []string     `json:"problems,omitempty"`
	Warnings []string     `json:"warnings,omitempty"`
	Rules    []RuleReport `json:"rules"`
	Against  *Comparison  `json:"against,omitempty"`

	timeline timeline
}

// A RuleReport is about one limit. A request that is over two limits is denied by both.
type RuleReport struct {
	Rule   string `json:"rule"`
	Source string `json:"source"`
	Limit  string `json:"limit"`
	// Shadow says that the denials are only those that the rule would make.
	Shadow     bool  `json:"shadow"`
	Requests   int64 `json:"requests"`
	Denied     int64 `json:"denied"`
	Keys       int64 `json:"keys"`
	KeysDenied int64 `json:"keys_denied"`
	// KeysEstimated and KeysDeniedEstimated mark counts that come from a sample.
	KeysEstimated       bool `json:"keys_estimated,omitempty"`
	KeysDeniedEstimated bool `json:"keys_denied_estimated,omitempty"`
	TopKeys

	rule *rules.Rule
	// peaks is sorted, and is empty unless Config.Peaks asked for it. Each stands for weight keys.
	peaks  []int64
	weight int64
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
	Denied       int64  `json:"denied"`
	NewlyDenied  Change `json:"newly_denied"`
	NewlyAllowed Change `json:"newly_allowed"`
}

// A Change is requests whose answer has changed, by the key that denies or denied each.
type Change struct {
	Requests      int64 `json:"requests"`
	Keys          int64 `json:"keys"`
	KeysEstimated bool  `json:"keys_estimated,omitempty"`
	TopKeys
}

func (t *keyTally) change() Change {
	return Change{Requests: t.requests, Keys: t.distinct.count(), KeysEstimated: t.distinct.estimated(), TopKeys: TopKeys{t.top(), t.shortfall}}
}

func (r *replay) report(skipped accesslog.Skipped) *Report {
	report := &Report{
		Domain: r.trial.domain, From: time.Unix(0, r.first).UTC(), To: time.Unix(0, r.last).UTC(),
		Requests: r.requests, Denied: r.denied, Unmatched: r.unmatched, Skipped: skipped.Lines, Problems: skipped.Problems,
		Warnings: r.trial.requests.warnings(), Rules: []RuleReport{}, timeline: r.timeline,
	}
	for _, rule := range r.trial.set.Rules() {
		if rule.Domain == report.Domain && !rule.Unlimited {
			report.Rules = append(report.Rules, r.ruleReport(rule))
		}
	}
	if r.against != nil {
		report.Against = &Comparison{Denied: r.deniedBefore, NewlyDenied: r.newlyDenied.change(), NewlyAllowed: r.newlyAllowed.change()}
		for _, warning := range r.against.requests.warnings() {
			if !slices.Contains(report.Warnings, warning) {
				report.Warnings = append(report.Warnings, "for --against, "+warning)
			}
		}
	}
	return report
}

func (r *replay) ruleReport(rule *rules.Rule) RuleReport {
	tally := cmp.Or(r.byRule[rule], new(ruleTally))
	denials := tally.denials.change()
	report := RuleReport{
		Rule: rule.Label, Source: rule.Place(), Limit: describeLimit(rule), Shadow: rule.Shadow,
		Requests: tally.requests, Denied: denials.Requests, TopKeys: denials.TopKeys,
		Keys: tally.keys.count(), KeysEstimated: tally.keys.estimated(), KeysDenied: denials.Keys, KeysDeniedEstimated: denials.KeysEstimated,
		rule: rule, weight: tally.keys.weight(),
	}
	// Two estimates can cross.
	report.Keys = max(report.Keys, report.KeysDenied)
	if r.peaks != nil && rule.Count > 0 {
		report.peaks = slices.Sorted(maps.Values(tally.keys.peaks))
	}
	return report
}

// Allowed is the number of requests that were not denied.
func (r *Report) Allowed() int64 { return r.Requests - r.Denied }

// splitRules tells the rules that some request met from the others, which it names.
func (r *Report) splitRules() (met []RuleReport, unmet []string) {
	for _, rule := range r.Rules {
		if rule.Requests > 0 {
			met = append(met, rule)
		} else {
			unmet = append(unmet, rule.Rule)
		}
	}
	return met, unmet
}
