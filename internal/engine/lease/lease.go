// Package lease answers for hot keys and denied keys without asking the store.
//
// Tokens are taken from the store in blocks, before they are spent, and those
// unspent one interval after they were asked for are dropped. So however many
// Tables share a store, they admit at most capacity + rate × (span + interval).
package lease

import (
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
)

const (
	// A Table knows at most twice MaxKeys keys, of at most MaxKeyLength bytes.
	MaxKeys      = 1 << 15
	MaxKeyLength = 1 << 10

	hotCalls      = 8 // in this interval and the last
	demandShare   = 4 // a block is at most this fraction of an interval's demand
	capacityShare = 8 // and of the capacity
	holdShare     = 10
)

// A Scope is whose keys these are.
type Scope struct {
	User string
	DB   int
}

// A Table is safe for concurrent use.
type Table struct {
	interval time.Duration
	epoch    time.Time

	mu sync.Mutex
	// A key that is not used for a whole generation is forgotten.
	young, old generation
	born       time.Duration
}

// Times in an entry count from the Table's epoch.
type entry struct {
	variant variant

	window        time.Duration
	calls, demand [2]int64 // in this window, and in the one before

	tokens  int64
	expires time.Duration

	seen     cell.Result // the store's last answer
	seenAt   time.Duration
	held     time.Duration // until then, deny a cost of heldCost or more
	heldCost int64

	flight chan struct{} // closed when the block that was asked for is here
}

// New returns a Table that answers by itself for up to interval.
func New(interval time.Duration) *Table {
	return &Table{interval: interval, epoch: time.Now(), young: newGeneration()}
}

// Covers reports whether a Table may answer c.
func Covers(c *engine.Call) bool {
	if len(c.Charges) != 1 || !c.PlainGCRA() || c.Options != (engine.Options{}) {
		return false
	}
	charge := &c.Charges[0]
	return charge.Cost > 0 && charge.Cost <= charge.Limit.Capacity && len(charge.Key) <= MaxKeyLength
}

// Empty implements engine.LocalAnswers. A Table can gain an answer while a deletion
// is on its way, so it never says that it is.
func (*Table) Empty() bool { return false }

// Drop implements engine.LocalAnswers.
func (t *Table) Drop(db int, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.young.byPlace, place{db, key})
	delete(t.old.byPlace, place{db, key})
}

// DropOwn implements engine.LocalAnswers.
func (t *Table) DropOwn(id engine.Identity, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.young.dropUser(place{id.DB, key}, id.Name())
	t.old.dropUser(place{id.DB, key}, id.Name())
}

// A Batch is the working memory for Decide. The zero value is ready.
type Batch struct {
	todo    []*engine.Call
	sent    []*engine.Call
	entries []*entry
	flights []chan struct{}
}

// Decide answers calls that it Covers, and passes to store those that it must.
// A call waits at most once for a block that is on its way, or until cancel.
func (t *Table) Decide(b *Batch, scope Scope, calls []*engine.Call, store func([]*engine.Call), cancel <-chan struct{}) {
	b.todo = append(b.todo[:0], calls...)
	for first := true; len(b.todo) > 0; first = false {
		asked := t.sort(b, scope, first)
		if len(b.sent) > 0 {
			t.ask(b, asked, store)
		}
		for _, flight := range b.flights {
			select {
			case <-flight:
			case <-cancel:
			}
		}
	}
}

// sort answers each call in todo, marks it to be sent, or leaves it in todo.
func (t *Table) sort(b *Batch, scope Scope, first bool) (now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now = time.Since(t.epoch)
	todo := b.todo
	b.todo, b.sent, b.entries, b.flights = b.todo[:0], b.sent[:0], b.entries[:0], b.flights[:0]
	for _, c := range todo {
		var res cell.Result
		charge := c.GCRA(0)
		e := t.entry(place{scope.DB, c.Key()}, variant{scope.User, charge.Limit}, now)
		if first {
			e.count(charge.Cost, now, t.interval)
		}
		// A block on its way may hold what the store has since denied.
		waits := first && e.flight != nil
		switch {
		case e.spend(&charge, now, &res) || !waits && e.deny(&charge, now, &res):
			c.Source, c.Err = engine.Lease, nil
			res.SetVerdict(&c.Charges[0].Verdict)
			continue
		case e.flight == nil:
			c.Extra = e.block(&charge)
			if c.Extra > 0 {
				e.flight = make(chan struct{})
			}
		case waits:
			b.todo, b.flights = append(b.todo, c), append(b.flights, e.flight)
			continue
		}
		b.sent, b.entries = append(b.sent, c), append(b.entries, e)
	}
	return now
}

func (t *Table) ask(b *Batch, asked time.Duration, store func([]*engine.Call)) {
	answered := false
	defer func() { // even a panic in store must not leave others waiting
		t.mu.Lock()
		defer t.mu.Unlock()
		for i, c := range b.sent {
			e := b.entries[i]
			if answered && c.Err == nil {
				e.learn(c, asked, t.interval)
			}
			if c.Extra > 0 {
				close(e.flight)
				e.flight, c.Extra = nil, 0
			}
		}
	}()
	store(b.sent)
	answered = true
}

func (t *Table) entry(at place, v variant, now time.Duration) *entry {
	if now-t.born > 2*t.interval || t.young.added >= MaxKeys {
		t.young, t.old, t.born = newGeneration(), t.young, now
	}
	e := t.young.find(at, v)
	if e == nil {
		if e = t.old.find(at, v); e == nil {
			e = &entry{variant: v, window: now}
		}
		t.young.add(at, e)
	}
	return e
}
