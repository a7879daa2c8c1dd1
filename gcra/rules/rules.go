// Package rules takes limits from YAML files, so that they can change while a
// program runs. The files are those of cellproxy's --rules, in the format of Envoy's
// rate limit service. On Redis, the counters are shared with the proxy.
//
// [Limiter.Allow] limits a request that the program describes, and
// [Limiter.Middleware] limits HTTP requests by a file's sources.
package rules

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/gcra/outage"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/door/rulegate"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// defaultTimeout is that of the proxy's --timeout.
const defaultTimeout = time.Second

// A Limiter applies rule files to a store. It is safe for concurrent use, and
// needs no closing.
type Limiter struct {
	source *rules.Live
	store  gocall.Decider
	log    *slog.Logger
	// overrides is where those are changed. The rules have them from there, or from a copy.
	overrides override.Store
	// guard is set if the caller's store needs an outage policy. It returns that store with one.
	guard func(timeout time.Duration) gocall.Decider
}

// Open loads the rules at path, with the zero [Options].
func Open(store gcra.Store, path string) (*Limiter, error) { return Options{}.Open(store, path) }

// Options change how rules are loaded. Every field may be left out.
type Options struct {
	// MergeDomains lets one domain span several files.
	MergeDomains bool
	// Log is told of warnings and reloads. The default is slog.Default().
	Log *slog.Logger
}

// Open loads a rule file, or the .yaml and .yml files under a folder. Its error has
// a line for each problem in them.
//
// In an outage a limit follows its rule's on_outage, or else the policy of the store
// from [outage.New]. A Redis store with no policy is given outage.Error with a
// timeout of one second, and its outages are logged.
//
// On Redis, Open returns once it has loaded the overrides and bans, or has found Redis down.
// The Limiter then follows them, with one small command a second, for as long as it is reachable.
func (o Options) Open(store gcra.Store, path string) (*Limiter, error) {
	log := cmp.Or(o.Log, slog.Default())
	traits := gocall.DeciderOf(store).Traits()
	if traits.Err != nil {
		return nil, traits.Err
	}
	source, err := rules.Options{MergeDomains: o.MergeDomains}.Open(path, log, nil)
	if err != nil {
		return nil, err
	}
	l := &Limiter{log: log, source: source, store: banning{gocall.DeciderOf(store), source}, overrides: useOverrides(source, traits, log)}
	if traits.Unguarded {
		report := logOutages(log)
		l.guard = func(timeout time.Duration) gocall.Decider {
			return banning{gocall.DeciderOf(outage.New(store, outage.Error, timeout, report)), source}
		}
		l.store = l.guard(defaultTimeout)
	}
	return l, nil
}

func logOutages(log *slog.Logger) func(error) {
	var pace gocall.LogPace
	return func(err error) {
		if pace.Due() {
			log.Warn("rules: the store did not decide a call", "error", err)
		}
	}
}

// Watch reloads the files within about a second of each change, until ctx ends.
// Run it in a goroutine of its own. If the new files have an error, that is logged
// and the old rules stay in force.
func (l *Limiter) Watch(ctx context.Context) { l.source.Watch(ctx) }

// Reload reads the files now. After an error, the old rules stay in force.
func (l *Limiter) Reload() error { return l.source.Reload() }

// A Decision is the outcome for one request.
type Decision struct {
	// Result describes the tightest limit, and Index is the position of its
	// descriptor. If no limit is enforced, the request is allowed, and Limit,
	// Remaining and Index are -1.
	gcra.Result
	// Rule names that limit's rule, as the proxy's metrics do. For a ban it is "(ban)".
	Rule string
	// Shadowed names the first rule that would have denied the request but for its
	// shadow_mode. It is empty if there is none.
	Shadowed string

	bill *bill // nil unless a limit has a cost
}

// Allow charges every limit that the rules of a domain give to 1 to 16 descriptors,
// if all have room, as CL.CHECK does. A descriptor that matches no rule is not
// limited, and nor is any in an unknown domain: [Limiter.Explain] says why.
func (l *Limiter) Allow(ctx context.Context, domain string, descriptors ...Descriptor) (Decision, error) {
	return l.charge(ctx, domain, descriptors, false)
}

// Force is Allow for work that is already done. It charges every limit whether or not
// the cost fits, and Allowed says whether it did.
func (l *Limiter) Force(ctx context.Context, domain string, descriptors ...Descriptor) (Decision, error) {
	return l.charge(ctx, domain, descriptors, true)
}

func (l *Limiter) charge(ctx context.Context, domain string, descriptors []Descriptor, force bool) (Decision, error) {
	entries, costs, err := read(descriptors)
	if err != nil {
		return Decision{}, err
	}
	var c engine.Call
	set := l.source.Set()
	set.Apply(&c, domain, entries, costs)
	if err := spend(set, &c, domain, descriptors); err != nil {
		return Decision{}, err
	}
	unsettled := rulegate.NewBill(&c)
	for i := range c.Charges {
		c.Charges[i].Force = c.Charges[i].Force || force
	}
	if l.store.DecideCall(ctx, &c); c.Err != nil {
		return Decision{}, c.Err
	}
	d := decisionOf(&c)
	if unsettled != nil {
		d.bill = &bill{Bill: unsettled, set: set, domain: domain}
	}
	return d, nil
}

func decisionOf(c *engine.Call) Decision {
	res, tightest := gocall.Tightest(c)
	d := Decision{Result: gcra.Result(res), Shadowed: rulegate.Shadowed(c)}
	if tightest != nil {
		_, d.Rule = tightest.Origin.Rule.Labels("")
		d.Index = tightest.Origin.Position
	}
	return d
}
