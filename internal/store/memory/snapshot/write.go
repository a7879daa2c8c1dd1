package snapshot

import (
	"hash/crc32"
	"io"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

const (
	// partSize is about how many bytes of a large value go in one command, and so are read under one lock.
	partSize = 16 << 10
	// flushSize is how many bytes are gathered for one write.
	flushSize = 128 << 10
	// scratchSize has room for the longest log, at two numbers for each entry.
	scratchSize = 256 << 10
)

// A writer turns a store into commands. It makes its buffers once, for all saves:
// allocating while a key is locked could make that key's calls wait for the garbage collector.
type writer struct {
	dst      io.Writer
	pending  []byte
	checksum uint32
	err      error // of the first write that failed

	item    *keyspace.Item // the key in hand
	begun   bool           // whether a command for it has been written
	encoder algorithm.Encoder
}

func newWriter() *writer {
	w := &writer{pending: make([]byte, 0, 2*flushSize)}
	w.encoder = algorithm.Encoder{Spill: w.spill, Scratch: make([]int64, 0, scratchSize)}
	return w
}

// write writes a whole snapshot, while calls go on. now is the system's clock.
func (w *writer) write(dst io.Writer, store *memory.Store, now func() time.Time) (keys int64, err error) {
	w.dst, w.checksum, w.err = dst, 0, nil
	w.pending = resp.AppendCommand(w.pending[:0], "ECHO", title+strconv.Itoa(version))
	w.pending = resp.AppendCommand(w.pending, "ECHO", savedPrefix+strconv.FormatInt(now().UnixMilli(), 10))
	for db := range memory.Databases {
		space, before := store.Space(db), keys
		w.encoder.Shift = shiftTo(now, space)
		for item := range space.Scan() {
			if keys == before {
				w.pending = resp.AppendCommand(w.pending, "SELECT", strconv.Itoa(db))
			}
			w.writeKey(item)
			if w.err != nil {
				return keys, w.err
			}
			keys++
		}
	}
	w.flush()
	w.pending = append(w.pending, trailer(w.checksum)...)
	w.flush()
	return keys, w.err
}

// shiftTo returns the shift from a space's clock to the system's. The two differ
// if the system's has been set, or the machine suspended, since the space was made.
func shiftTo(now func() time.Time, space *keyspace.Space) algorithm.Shift {
	for {
		before, system, after := space.Now(), now().UnixNano(), space.Now()
		// A stall between the readings would pass for a difference.
		if time.Duration(after-before) < clockTolerance/2 {
			return shiftOf(time.Duration(system - before))
		}
	}
}

func (w *writer) writeKey(item *keyspace.Item) {
	e := &w.encoder
	w.item, w.begun = item, false
	// Each part repeats the key, so a long key gets long parts.
	e.Type, e.PartSize = algorithm.String, max(partSize, len(item.Key))
	if item.Object == nil {
		cell.Encode(e, item.Arrival)
	} else {
		item.Object.Encode(e)
	}
	w.writeWords()

	expires := (item.Expires-1)/algorithm.Millisecond + 1 // rounded up
	e.AddNumbers("", e.Shift.Apply(expires))
	w.writeCommand("PEXPIREAT")
	if len(w.pending) >= flushSize {
		item.Unlocked(w.flush)
	}
}

// spill writes part of a large value, and lets through the calls that wait for its key.
func (w *writer) spill() {
	w.item.Unlocked(func() {
		w.writeWords()
		w.flush()
	})
}

// writeWords writes what the encoder has of the value.
func (w *writer) writeWords() {
	if w.encoder.Len() == 0 {
		return
	}
	// Only SET replaces what Redis may hold already. The other commands would add to it.
	if !w.begun && w.encoder.Type != algorithm.String {
		w.beginCommand("DEL", 0)
	}
	w.begun = true
	w.writeCommand(verbs[w.encoder.Type])
}

// writeCommand takes the encoder's words as the arguments that follow the key.
func (w *writer) writeCommand(verb string) {
	e := &w.encoder
	w.beginCommand(verb, e.Len())
	for i := range e.Len() {
		w.pending = redcon.AppendBulk(w.pending, e.Word(i))
	}
	e.Clear()
}

func (w *writer) beginCommand(verb string, afterKey int) {
	w.pending = redcon.AppendArray(w.pending, 2+afterKey)
	w.pending = redcon.AppendBulkString(w.pending, verb)
	w.pending = redcon.AppendBulkString(w.pending, w.item.Key)
}

func (w *writer) flush() {
	if w.err == nil {
		w.checksum = crc32.Update(w.checksum, castagnoli, w.pending)
		_, w.err = w.dst.Write(w.pending)
	}
	w.pending = w.pending[:0]
}
