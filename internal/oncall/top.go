package oncall

import (
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine/top"
)

// asked is how many keys and rules each proxy is asked for. It is many more than are
// shown, so that a key which is spread over the proxies is still summed.
const asked = "1000"

// A watcher asks some proxies again and again, and merges their answers.
type watcher struct {
	proxies []*Proxy
	// last has each proxy's totals when it last answered.
	last map[*Proxy]*top.Totals
}

// newWatcher leaves out a proxy that is named twice, which would count double.
func newWatcher(proxies []*Proxy) *watcher {
	w := &watcher{last: map[*Proxy]*top.Totals{}}
	for _, p := range proxies {
		isSame := func(other *Proxy) bool { return other.name == p.name && other.caller == p.caller }
		if !slices.ContainsFunc(w.proxies, isSame) {
			w.proxies = append(w.proxies, p)
		}
	}
	return w
}

// A view is one round of answers.
type view struct {
	at      time.Time
	callers []string
	proxies []proxyRow
	rules   []top.DenyingRule
	keys    []top.DeniedKey
}

type proxyRow struct {
	name  string
	rates *rates // nil until a proxy has answered twice
	err   error
}

// rates are calls a second.
type rates struct{ allowed, denied, failed, fallback float64 }

func (r *rates) add(more *rates) {
	r.allowed += more.allowed
	r.denied += more.denied
	r.failed += more.failed
	r.fallback += more.fallback
}

// ratesBetween goes by the proxy's own clock. It returns nil across a restart.
func ratesBetween(before, after *top.Totals) *rates {
	if before == nil || after.Uptime <= before.Uptime {
		return nil
	}
	seconds := (after.Uptime - before.Uptime).Seconds()
	r := &rates{
		allowed: float64(after.Allowed-before.Allowed) / seconds, denied: float64(after.Denied-before.Denied) / seconds,
		failed: float64(after.Failed-before.Failed) / seconds, fallback: float64(after.Fallback-before.Fallback) / seconds,
	}
	if min(r.allowed, r.denied, r.failed, r.fallback) < 0 {
		return nil
	}
	return r
}

func (w *watcher) poll() *view {
	answers, errs := make([]*top.Report, len(w.proxies)), make([]error, len(w.proxies))
	var all sync.WaitGroup
	for i, p := range w.proxies {
		all.Go(func() { answers[i], errs[i] = p.top() })
	}
	all.Wait()

	v := &view{at: time.Now()}
	for i, p := range w.proxies {
		if !slices.Contains(v.callers, p.caller) {
			v.callers = append(v.callers, p.caller)
		}
		row := proxyRow{name: p.name, err: errs[i]}
		if row.err == nil {
			row.rates = ratesBetween(w.last[p], &answers[i].Totals)
			w.last[p] = &answers[i].Totals
		}
		// A proxy that is asked as two users has one set of totals.
		isShown := func(other proxyRow) bool { return other.name == p.name && other.err == nil }
		if row.err != nil || !slices.ContainsFunc(v.proxies, isShown) {
			v.proxies = append(v.proxies, row)
		}
	}
	v.keys, v.rules = merge(answers)
	return v
}

// err has the errors of the proxies that did not answer.
func (v *view) err() error {
	var errs []error
	for _, row := range v.proxies {
		errs = append(errs, row.err)
	}
	return errors.Join(errs...)
}

func (v *view) answered() bool {
	return slices.ContainsFunc(v.proxies, func(row proxyRow) bool { return row.err == nil })
}

// merge sums the answers that are not nil.
func merge(answers []*top.Report) ([]top.DeniedKey, []top.DenyingRule) {
	type ruleName struct{ domain, rule string }
	keys, rules := map[string]top.DeniedKey{}, map[ruleName]top.DenyingRule{}
	for _, answer := range answers {
		if answer == nil {
			continue
		}
		for _, k := range answer.Keys {
			k.Denials += keys[k.Key].Denials
			keys[k.Key] = k
		}
		for _, r := range answer.Rules {
			name := ruleName{r.Domain, r.Rule}
			r.Denials += rules[name].Denials
			r.ShadowDenials += rules[name].ShadowDenials
			rules[name] = r
		}
	}
	return slices.SortedFunc(maps.Values(keys), top.CompareKeys), slices.SortedFunc(maps.Values(rules), top.CompareRules)
}

func (p *Proxy) top() (*top.Report, error) {
	reply, err := p.ask("CL.TOP", asked, "FULL")
	if err != nil {
		return nil, err
	}
	f := reply.fields()
	if _, found := f["uptime_ms"]; !found {
		return nil, p.errMalformed("CL.TOP")
	}
	answer := &top.Report{Totals: top.Totals{
		Uptime:  time.Duration(f["uptime_ms"].number()) * time.Millisecond,
		Allowed: f["allowed"].number(), Denied: f["denied"].number(), Failed: f["errors"].number(), Fallback: f["fallback"].number(),
	}}
	for _, item := range f["keys"].items() {
		if k := item.items(); len(k) >= 2 {
			answer.Keys = append(answer.Keys, top.DeniedKey{Key: k[0].text(), Denials: k[1].number()})
		}
	}
	for _, item := range f["rules"].items() {
		if r := item.items(); len(r) >= 4 {
			answer.Rules = append(answer.Rules, top.DenyingRule{Domain: r[0].text(), Rule: r[1].text(), Denials: r[2].number(), ShadowDenials: r[3].number()})
		}
	}
	return answer, nil
}
