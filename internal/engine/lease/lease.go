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
	// A Table knows at most twice maxKeys keys, of at most maxKeyLength bytes.
	maxKeys      = 1 << 15
	maxKeyLength = 1 << 10

	hotCalls       = 8  // a key is hot with this many calls in this interval and the last
	demandShare    = 4  // a block is at most this fraction of an interval's demand
	capacityShare  = 8  // and of the capacity
	minDenialShare = 10 // a denial is repeated for at least this fraction of an interval
)

// A Table is safe for concurrent use.
type Table struct {
	interval time.Duration
	epoch    time.Time

	mu sync.Mutex
	// A key that is not used for a whole generation is forgotten.
	young, old generation
	youngSince time.Duration
}

// New returns a Table that answers by itself for up to interval.
func New(interval time.Duration) *Table {
	return &Table{interval: interval, epoch: time.Now(), young: newGeneration()}
}

// Covers reports whether a Table may answer c.
func Covers(c *engine.Call) bool {
	isOneThrottle := len(c.Charges) == 1 && c.PlainGCRA()
	hasOptions := c.Options != engine.Options{}
	if !c.Leasable || !isOneThrottle || hasOptions {
		return false
	}
	charge := &c.Charges[0]
	return charge.Cost > 0 && charge.Cost <= charge.Limit.Capacity && len(charge.Key) <= maxKeyLength
}

// Drop implements engine.LocalAnswers.
func (t *Table) Drop(db int, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.young.byKey, dbKey{db, key})
	delete(t.old.byKey, dbKey{db, key})
}

// DropOwn implements engine.LocalAnswers.
func (t *Table) DropOwn(id engine.Identity, key string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.young.dropUser(dbKey{id.DB, key}, id.Name())
	t.old.dropUser(dbKey{id.DB, key}, id.Name())
}

// A batch is the working memory of one Decide.
type batch struct {
	todo    []*engine.Call  // not yet answered or sent
	sent    []*engine.Call  // for the store
	entries []*entry        // one for each of sent
	refills []chan struct{} // what the calls in todo wait for
}

var batches = sync.Pool{New: func() any { return new(batch) }}

// Decide answers calls that it Covers, and passes to store those that it must.
// A call waits at most once for a block that is on its way, or until cancel.
func (t *Table) Decide(id engine.Identity, calls []*engine.Call, store func([]*engine.Call), cancel <-chan struct{}) {
	b := batches.Get().(*batch)
	defer batches.Put(b)
	b.todo = append(b.todo[:0], calls...)
	for first := true; len(b.todo) > 0; first = false {
		asked := t.answerLocally(b, id.DB, id.Name(), first)
		if len(b.sent) > 0 {
			t.ask(b, asked, store)
		}
		for _, refill := range b.refills {
			select {
			case <-refill:
			case <-cancel:
			}
		}
	}
}

// answerLocally answers each call in todo that it can. It moves the others to sent, but for
// those that should wait for a block that is on its way, which stay in todo.
func (t *Table) answerLocally(b *batch, db int, user string, first bool) (now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now = time.Since(t.epoch)
	todo := b.todo
	b.todo, b.sent, b.entries, b.refills = b.todo[:0], b.sent[:0], b.entries[:0], b.refills[:0]
	for _, c := range todo {
		var res cell.Result
		charge := c.GCRA(0)
		e := t.entry(dbKey{db, c.Key()}, userLimit{user, charge.Limit}, now)
		if first {
			e.count(charge.Cost, now, t.interval)
		}
		// A block on its way may hold what the store has since denied.
		waits := first && e.refill != nil
		answered := e.spend(charge, now, &res) || !waits && e.deny(charge, now, &res)
		switch {
		case answered:
			c.Source, c.Err = engine.Lease, nil
			res.SetVerdict(&c.Charges[0].Verdict)
			continue
		case e.refill == nil:
			c.Extra = e.blockSize(charge)
			if c.Extra > 0 {
				e.refill = make(chan struct{})
			}
		case waits:
			b.todo, b.refills = append(b.todo, c), append(b.refills, e.refill)
			continue
		}
		b.sent, b.entries = append(b.sent, c), append(b.entries, e)
	}
	return now
}

// ask sends the calls in b.sent to the store, and updates their entries.
func (t *Table) ask(b *batch, asked time.Duration, store func([]*engine.Call)) {
	answered := false
	defer func() { // even a panic in store must not leave others waiting
		t.mu.Lock()
		defer t.mu.Unlock()
		for i, c := range b.sent {
			e := b.entries[i]
			if answered && c.Err == nil {
				e.update(c, asked, t.interval)
			}
			if c.Extra > 0 {
				close(e.refill)
				e.refill, c.Extra = nil, 0
			}
		}
	}()
	store(b.sent)
	answered = true
}

// entry finds or makes an entry, and keeps it in the young generation.
func (t *Table) entry(at dbKey, v userLimit, now time.Duration) *entry {
	if now-t.youngSince > 2*t.interval || t.young.added >= maxKeys {
		t.young, t.old, t.youngSince = newGeneration(), t.young, now
	}
	e := t.young.find(at, v)
	if e == nil {
		if e = t.old.find(at, v); e == nil {
			e = &entry{userLimit: v, window: now}
		}
		t.young.add(at, e)
	}
	return e
}
