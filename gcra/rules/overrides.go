package rules

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"runtime"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/door/gocall"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/redis/follow"
)

// useOverrides puts rules under the overrides and bans of a store, and returns where to change those.
func useOverrides(live *rules.Live, store gocall.Traits, log *slog.Logger) override.Store {
	if store.Redis == nil {
		live.Use(store.Overrides)
		return store.Overrides
	}
	follower := follow.New(store.Redis, override.HashKey, log)
	live.Use(&follower.Table)
	follower.Start(defaultTimeout)
	runtime.AddCleanup(live, (*follow.Follower).Stop, follower)
	return follower.As(store.Redis)
}

// banning is a step before a store. It keeps banned and empty calls from that, and starts the bans of ban_for.
type banning struct {
	gocall.Decider
	rules *rules.Live
}

func (b banning) DecideCall(ctx context.Context, c *engine.Call) {
	if c.NeedsStore() {
		b.Decider.DecideCall(ctx, c)
		b.rules.Set().BanDenied(c)
	}
}

// An Override changes one limit for one caller, as CL.OVERRIDE does, or bans the caller, as CL.BAN does.
type Override struct {
	Descriptor Descriptor
	// Ban denies every request that has all of the descriptor's entries. It needs Until, and may have a Note.
	Ban bool

	// Limit names an entry of rate_limits. It may be left out where the descriptor has one limit.
	Limit string
	// Count, Burst, Zone and Since replace the rule's requests_per_unit, burst, zone and since, unless they are left out.
	Count       *int64
	Burst       int64
	Zone, Since string
	// Unlimited takes the place of all four.
	Unlimited bool

	// Until is when it ends. With none, an override lasts until it is lifted.
	Until time.Time
	Note  string
	// Idle is set by [Limiter.Overrides] for an override that does nothing, and says why, such as that its rule has gone.
	Idle string
}

// Override sets an override or a ban, in place of any that is there. It applies to this Limiter at once, and
// within a second to every proxy and Limiter on the same Redis. No outage policy answers it.
func (l *Limiter) Override(ctx context.Context, domain string, o Override) error {
	change, err := o.change(l.source.Set(), domain)
	if err != nil {
		return fmt.Errorf("%w: %w", gcra.ErrInvalid, err)
	}
	if err := l.overrides.Change(ctx, []*override.Change{change}); err != nil || !change.Full {
		return err
	}
	return override.ErrFull
}

func (o *Override) change(set *rules.Set, domain string) (*override.Change, error) {
	terms := override.Terms{Burst: o.Burst, Zone: o.Zone, Since: o.Since, Unlimited: o.Unlimited, Note: o.Note}
	if o.Count != nil {
		terms.Count, terms.HasCount = *o.Count, true
	}
	if !o.Until.IsZero() {
		terms.Until = o.Until.UnixMilli()
	}
	switch left := time.Until(o.Until); {
	case o.Descriptor.entries == nil:
		return nil, errNoDescriptor
	case min(terms.Count, terms.Burst) < 0 || max(terms.Count, terms.Burst) > algorithm.MaxInteger:
		return nil, errors.New("an override's Count and Burst must be from 0 to 2^53-1")
	case !o.Until.IsZero() && (left <= 0 || left.Milliseconds() > algorithm.MaxSpan):
		return nil, fmt.Errorf("an override's Until is %v: give a time in the next 200 years", o.Until)
	case !o.Ban:
		return set.Override(domain, o.Descriptor.entries, o.Limit, terms)
	case o.Limit != "" || terms.ChangesLimit():
		return nil, errors.New("a ban has no limit or numbers: set only Descriptor, Until and Note")
	}
	return set.Ban(domain, o.Descriptor.entries, terms)
}

var errNoDescriptor = errors.New("the descriptor is empty: make it with rules.For")

// Lift removes a descriptor's overrides and bans, as CL.LIFT does, and returns how many there were.
// Unless limit is empty, it removes only the override of that entry of rate_limits.
func (l *Limiter) Lift(ctx context.Context, domain string, d Descriptor, limit string) (removed int, err error) {
	if d.entries == nil {
		return 0, fmt.Errorf("%w: %w", gcra.ErrInvalid, errNoDescriptor)
	}
	changes, err := l.source.Set().Lift(domain, d.entries, limit)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", gcra.ErrInvalid, err)
	}
	if err := l.overrides.Change(ctx, changes); err != nil {
		return 0, err
	}
	return override.Removed(changes, time.Now().UnixMilli()), nil
}

// Overrides reads a domain's overrides and bans from the store, in no order. An error ends the sequence.
// One that stays throughout comes at least once.
func (l *Limiter) Overrides(ctx context.Context, domain string) iter.Seq2[Override, error] {
	return func(yield func(Override, error) bool) {
		for cursor, more := "0", true; more; more = cursor != "0" {
			var page []rules.Listed
			var err error
			if cursor, page, err = l.source.Set().List(ctx, l.overrides, domain, cursor); err != nil {
				yield(Override{}, err)
				return
			}
			for _, listed := range page {
				if !yield(overrideOf(&listed), nil) {
					return
				}
			}
		}
	}
}

func overrideOf(l *rules.Listed) Override {
	o := Override{
		Descriptor: Descriptor{entries: l.Entries}, Ban: l.Kind != override.Override, Limit: l.Limit,
		Burst: l.Burst, Zone: l.Zone, Since: l.Since, Unlimited: l.Unlimited, Until: timeOf(l.Until), Note: l.Note, Idle: l.Idle,
	}
	if l.HasCount {
		o.Count = new(l.Count)
	}
	return o
}

// timeOf takes Unix milliseconds, or 0 for no time.
func timeOf(until int64) time.Time {
	if until == 0 {
		return time.Time{}
	}
	return time.UnixMilli(until)
}
