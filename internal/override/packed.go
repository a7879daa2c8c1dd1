package override

import (
	"cmp"
	"hash/maphash"
	"iter"
	"math/bits"
	"slices"
	"strings"
)

// A packed is a map from IDs to values that holds no pointers but its own three. A Go map of a million strings takes twice
// the memory, and the garbage collector would keep reading it while calls are decided. The zero value is empty.
type packed struct {
	// text has a line for each change: a newline, the ID, a space, the value's length in four bytes, and the value.
	// It only grows, so the strings that are taken from it stay as they are.
	text strings.Builder
	// slots is a hash table of where in the text each ID's last line has its ID, or 0. It is at most half full.
	slots []uint32
	used  int // slots, with those whose last value is empty
	dead  int // bytes of the text that no longer matter
	// endings has the values that end, soonest first, so that a sweep reads no others.
	endings []ending
}

// An ending is a value's Until, and its place in the text.
type ending struct {
	until int64
	at    uint32
}

// endingIndex returns the place in endings that one has, or would take.
func (p *packed) endingIndex(e ending) int {
	i, _ := slices.BinarySearchFunc(p.endings, e, func(a, b ending) int {
		return cmp.Or(cmp.Compare(a.until, b.until), cmp.Compare(a.at, b.at))
	})
	return i
}

var seed = maphash.MakeSeed()

func hashOf(id string) uint64 { return maphash.String(seed, id) }

// lineBytes is what a line has besides its ID and its value.
const lineBytes = 6

func (p *packed) line(at uint32) (id, value string) {
	id, rest, _ := strings.Cut(p.text.String()[at:], " ")
	length := int(rest[0]) | int(rest[1])<<8 | int(rest[2])<<16 | int(rest[3])<<24
	return id, rest[4 : 4+length]
}

// find returns an ID's slot, or the empty one that it would take.
func (p *packed) find(id string, hash uint64) (slot *uint32, value string) {
	for i := hash / shardCount; ; i++ { // the rest of the hash has chosen the shard
		slot = &p.slots[i&uint64(len(p.slots)-1)]
		if *slot == 0 {
			return slot, ""
		}
		if found, value := p.line(*slot); found == id {
			return slot, value
		}
	}
}

// get returns "" for an ID that is absent.
func (p *packed) get(id string, hash uint64) (value string) {
	if p.used > 0 {
		_, value = p.find(id, hash)
	}
	return value
}

// set removes the ID if the value is empty. An ID has no space in it.
func (p *packed) set(id string, hash uint64, value string) {
	if 2*p.used >= len(p.slots) || 2*p.dead > p.text.Len() {
		p.rebuild()
	}
	slot, old := p.find(id, hash)
	if *slot == 0 {
		p.used++
	} else {
		p.dead += lineBytes + len(id) + len(old)
	}
	if until := endOf(old); until != 0 {
		i := p.endingIndex(ending{until, *slot})
		p.endings = slices.Delete(p.endings, i, i+1)
	}
	p.write(slot, id, value)
}

func (p *packed) write(slot *uint32, id, value string) {
	p.text.WriteByte('\n')
	*slot = uint32(p.text.Len())
	p.text.WriteString(id)
	p.text.Write([]byte{' ', byte(len(value)), byte(len(value) >> 8), byte(len(value) >> 16), byte(len(value) >> 24)})
	p.text.WriteString(value)
	if e := (ending{endOf(value), *slot}); e.until != 0 {
		p.endings = slices.Insert(p.endings, p.endingIndex(e), e)
	}
}

// rebuild leaves out what is dead, and makes room for half as many IDs again.
func (p *packed) rebuild() {
	var ids, values []string
	for id, value := range p.all() {
		ids, values = append(ids, id), append(values, value)
	}
	*p = packed{slots: make([]uint32, 2<<bits.Len(uint(len(ids)*3/2))), used: len(ids)}
	for i, id := range ids {
		slot, _ := p.find(id, hashOf(id))
		p.write(slot, id, values[i])
	}
}

func (p *packed) all() iter.Seq2[string, string] {
	return func(yield func(id, value string) bool) {
		for _, at := range p.slots {
			if at == 0 {
				continue
			}
			if id, value := p.line(at); value != "" && !yield(id, value) {
				return
			}
		}
	}
}
