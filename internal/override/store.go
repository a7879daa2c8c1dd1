package override

import (
	"context"
	"errors"
	"fmt"
	"strconv"
)

// A Store is where records are kept, as one caller may use it.
type Store interface {
	// Change makes changes in order, and gives each its outcome. They apply in this process when it
	// returns. After an error, some may have been made.
	Change(ctx context.Context, changes []*Change) error
	// List returns some of a domain's records, which may have ended. Cursors work as SCAN's do.
	List(ctx context.Context, domain, cursor string) (next string, records []Record, err error)
}

// A Change sets or removes one record.
type Change struct {
	Name
	// Value is from Terms.Encode. If it is empty, the record is removed.
	Value string
	// If, unless it is empty, is the value that the record must have for the change to be made.
	If string

	// Old is the value that the store found. Full says that it refused a new record at the domain's cap.
	Old  string
	Full bool
}

// ErrFull is for a Change that was Full.
var ErrFull = fmt.Errorf("the domain has %d overrides and bans, which is the most: lift some, or use another domain", maxSet)

// ErrCursor is for a cursor that no listing has given.
var ErrCursor = errors.New("the cursor is not one that this command gave: start with 0")

// Removed counts the records that some removals found in force, at a time in Unix milliseconds.
func Removed(changes []*Change, now int64) (removed int) {
	for _, c := range changes {
		if terms, ok := Decode(c.Kind, c.Old); ok && !terms.EndedBy(now) {
			removed++
		}
	}
	return removed
}

// Change implements Store for a Table that is no copy. override.lua in package script is its twin.
func (t *Table) Change(_ context.Context, changes []*Change) error {
	t.Sweep()
	for _, c := range changes {
		t.domainFor(c.Domain).change(c)
	}
	return nil
}

func (d *Domain) change(c *Change) {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, most := c.Cap()
	c.Old = d.value(c.Kind, c.ID)
	c.Full = c.Old == "" && c.Value != "" && d.countBeside(c.Kind) >= most
	if !c.Full && (c.If == "" || c.If == c.Old) {
		d.put(c.Kind, c.ID, c.Value)
	}
}

// countBeside is the number of records that share a kind's cap.
func (d *Domain) countBeside(kind Kind) int {
	if kind == BanFor {
		return d.counts[BanFor] + d.counts[unsaved]
	}
	return d.counts[Override] + d.counts[Ban]
}

// List implements Store. A cursor is the number of a shard.
func (t *Table) List(_ context.Context, domain, cursor string) (next string, records []Record, err error) {
	const pageSize = 1000
	shard, err := strconv.Atoi(cursor)
	if err != nil || shard < 0 || shard >= shardCount {
		return "", nil, ErrCursor
	}
	d := t.Domain(domain)
	if d == nil {
		return "0", nil, nil
	}
	for ; shard < shardCount && len(records) < pageSize; shard++ {
		for _, c := range d.appendShard(nil, shard) {
			terms, _ := Decode(c.Kind, c.Value)
			records = append(records, Record{c.Name, terms})
		}
	}
	return strconv.Itoa(shard % shardCount), records, nil
}

// Sweep removes the records that have ended from a Table that is no copy, at most once a second.
func (t *Table) Sweep() {
	now, last := t.Now(), t.swept.Load()
	if t.Unsaved != nil || now/1000 == last/1000 || !t.swept.CompareAndSwap(last, now) {
		return
	}
	const batchSize = 1000 // so that the lock is held briefly
	for more := true; more; {
		removals := t.Ended(now, batchSize)
		for _, c := range removals {
			t.domainFor(c.Domain).change(c)
		}
		more = len(removals) == batchSize
	}
}
