package override

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Table holds records in memory. It is safe for concurrent use, and the zero value is empty.
type Table struct {
	// Clock, if set, takes the place of the system's. It gives Unix milliseconds.
	Clock func() int64
	// Unsaved is set in a copy of Redis's records. It is given each ban that a rule makes, to store
	// it and then call Settle. It must not block.
	Unsaved func(*Change)

	adding  sync.Mutex
	domains atomic.Pointer[map[string]*Domain] // replaced, and never changed
	swept   atomic.Int64
}

// Now is the time by which records end, in Unix milliseconds.
func (t *Table) Now() int64 {
	if t.Clock != nil {
		return t.Clock()
	}
	return time.Now().UnixMilli()
}

func (t *Table) all() map[string]*Domain {
	if domains := t.domains.Load(); domains != nil {
		return *domains
	}
	return nil
}

// Domain takes an escaped name. It returns nil if the domain has had no records, or the Table is nil.
func (t *Table) Domain(name string) *Domain {
	if t == nil {
		return nil
	}
	return t.all()[name]
}

func (t *Table) domainFor(name string) *Domain {
	if d := t.Domain(name); d != nil {
		return d
	}
	t.adding.Lock()
	defer t.adding.Unlock()
	if t.Domain(name) == nil {
		d := &Domain{table: t, name: strings.Clone(name), limits: tally{}, banIndex: newBanIndex()}
		domains := map[string]*Domain{d.name: d}
		maps.Copy(domains, t.all())
		t.domains.Store(&domains)
	}
	return t.Domain(name)
}

// Put takes in a field of the hash, which an empty value removes. It ignores a field that holds
// no record. It reports false for a record that is damaged, which then counts as absent.
func (t *Table) Put(field, value string) (ok bool) {
	name, isRecord := ParseField(field)
	if !isRecord {
		return true
	}
	_, ok = Decode(name.Kind, value)
	ok = value == "" || ok && strings.Contains(name.ID, "=") && !strings.Contains(name.ID, " ")
	if !ok {
		value = ""
	}
	d := t.domainFor(name.Domain)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.put(name.Kind, name.ID, value)
	return ok
}

// Replace gives t the records of another Table, all at once. The other must not be used again.
func (t *Table) Replace(other *Table) {
	for _, d := range other.all() {
		d.table = t
	}
	t.adding.Lock()
	defer t.adding.Unlock()
	t.domains.Store(other.domains.Load())
}

// Clear removes every record.
func (t *Table) Clear() { t.Replace(new(Table)) }

// Counts has the number of records of each Kind.
type Counts [unsaved]int

// Counts returns those of each domain, by its unescaped name. They include records that have ended and are yet to be removed.
func (t *Table) Counts() map[string]Counts {
	counts := map[string]Counts{}
	for name, d := range t.all() {
		d.mu.RLock()
		counts[unescape(name)] = Counts(d.counts[:unsaved])
		d.mu.RUnlock()
	}
	return counts
}

// All gives each record's name and value while changes go on. One that stays throughout comes exactly once.
func (t *Table) All() iter.Seq2[Name, string] {
	return func(yield func(Name, string) bool) {
		var copied []Change // so that a slow reader holds no lock
		for _, d := range t.all() {
			for shard := range shardCount {
				copied = d.appendShard(copied[:0], shard)
				for _, c := range copied {
					if !yield(c.Name, c.Value) {
						return
					}
				}
			}
		}
	}
}

// Ended returns changes that remove records which had ended by a time, and stops once it has enough.
func (t *Table) Ended(by int64, enough int) (removals []*Change) {
	for _, d := range t.all() {
		removals = d.appendEnded(removals, by, enough)
	}
	return removals
}

// Shards keep short the time for which a listing or a rebuild holds a domain's lock.
const shardCount = 256

// A Domain is one domain's part of a Table.
type Domain struct {
	table *Table
	name  string
	// hasBans spares most decisions the lock.
	hasBans atomic.Bool

	mu       sync.RWMutex
	shards   [unsaved + 1][shardCount]packed // by kind
	counts   [unsaved + 1]int
	limits   tally // the overrides, by the name of their limit
	banIndex banIndex
}

// Now is its Table's.
func (d *Domain) Now() int64 { return d.table.Now() }

// A tally counts records by something that they have.
type tally map[string]int

func (t tally) add(key string, n int) {
	if sum := t[key] + n; sum == 0 {
		delete(t, key)
	} else {
		t[strings.Clone(key)] = sum // it may be a view of a whole reply
	}
}

// value is empty for a record that is absent. The caller holds the lock.
func (d *Domain) value(kind Kind, id string) string {
	if d.counts[kind] == 0 {
		return ""
	}
	hash := hashOf(id)
	return d.shards[kind][hash%shardCount].get(id, hash)
}

// put sets a record, or with no value removes it. The caller holds the lock.
func (d *Domain) put(kind Kind, id, value string) {
	old, hash, added := d.value(kind, id), hashOf(id), 0
	switch {
	case value == old:
		return
	case value == "":
		added = -1
	case old == "":
		added = 1
	}
	d.shards[kind][hash%shardCount].set(id, hash, value)
	d.counts[kind] += added
	switch {
	case added == 0:
	case kind == Override:
		d.limits.add(limitOf(id), added)
	default:
		d.banIndex.add(kind, id, added)
		d.hasBans.Store(len(d.banIndex.names) > 0)
	}
}

// endOf is a value's Until.
func endOf(value string) int64 {
	if !strings.Contains(value, "until=") {
		return 0
	}
	terms, _ := Decode(Ban, value)
	return terms.Until
}

// limitOf is the escaped name of the limit in an ID, if it has one.
func limitOf(id string) string {
	if last := id[strings.LastIndexByte(id, ':')+1:]; !strings.Contains(last, "=") {
		return last
	}
	return ""
}

// appendShard appends the changes that would set a shard's stored records.
func (d *Domain) appendShard(changes []Change, shard int) []Change {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for kind := range unsaved {
		for id, value := range d.shards[kind][shard].all() {
			changes = append(changes, Change{Name: Name{kind, d.name, id}, Value: value})
		}
	}
	return changes
}

func (d *Domain) appendEnded(removals []*Change, by int64, enough int) []*Change {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for kind := range unsaved {
		for i := range shardCount {
			shard := &d.shards[kind][i]
			for _, e := range shard.endings {
				if e.until > by || len(removals) >= enough {
					break
				}
				id, value := shard.line(e.at)
				removals = append(removals, &Change{Name: Name{kind, d.name, id}, If: value})
			}
		}
	}
	return removals
}

// Override returns the terms of the override with an ID, if one is in force.
func (d *Domain) Override(id string) (terms Terms, found bool) {
	var value string
	d.mu.RLock()
	if d.limits[limitOf(id)] > 0 {
		value = d.value(Override, id)
	}
	d.mu.RUnlock()
	if value == "" {
		return terms, false
	}
	terms, _ = Decode(Override, value)
	return terms, terms.Until == 0 || !terms.EndedBy(d.Now())
}

// Limits returns the escaped names of the limits that have overrides. d may be nil.
func (d *Domain) Limits() []string {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Keys(d.limits))
}
