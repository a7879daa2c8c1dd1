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
	// partWords is how many words of a large value go in one command. It is even, so that no pair is split.
	partWords = 2048
	// flushSize is how many bytes are gathered for one write.
	flushSize = 128 << 10
)

// A writer turns a store into commands. It keeps its buffers from one save to the next.
type writer struct {
	dst      io.Writer
	pending  []byte
	checksum uint32
	err      error // of the first write that failed

	// These are a copy of the value in hand.
	words   algorithm.Encoder
	verb    string
	expires int64 // in Unix milliseconds, on the store's clock
}

func newWriter() *writer { return &writer{pending: make([]byte, 0, 2*flushSize)} }

// write writes a whole snapshot, while calls go on. now is the system's clock.
func (w *writer) write(dst io.Writer, store *memory.Store, now func() time.Time) (keys int64, err error) {
	w.dst, w.checksum, w.err = dst, 0, nil
	version := keysOnly
	if holdsAny(&store.Overrides) {
		version = withOverrides
	}
	w.pending = resp.AppendCommand(w.pending[:0], "ECHO", title+strconv.Itoa(version))
	w.pending = resp.AppendCommand(w.pending, "ECHO", savedPrefix+strconv.FormatInt(now().UnixMilli(), 10))
	if version == withOverrides {
		w.writeOverrides(&store.Overrides)
	}
	for db := range memory.Databases {
		space, before := store.Space(db), keys
		w.words.Shift = shiftTo(now, space)
		err := space.Scan(w.copyValue, func(key string) error {
			if keys == before {
				w.pending = resp.AppendCommand(w.pending, "SELECT", strconv.Itoa(db))
			}
			keys++
			w.writeKey(key)
			return w.err
		})
		if err != nil {
			return keys, err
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

func (w *writer) copyValue(v keyspace.Value) {
	w.words.Clear()
	w.expires = (v.Expires-1)/algorithm.Millisecond + 1 // rounded up
	if v.Object == nil {
		w.verb = verbOf(cell.Algorithm)
		cell.Encode(&w.words, v.Arrival)
	} else {
		w.verb = verbOf(v.Object.Algorithm())
		v.Object.Encode(&w.words)
	}
}

// writeKey writes the value in hand.
func (w *writer) writeKey(key string) {
	// Only SET replaces what Redis may hold already. The other commands would add to it.
	if w.verb != "SET" {
		w.writeCommand("DEL", key, 0, 0)
	}
	length := w.words.Len()
	for from := 0; from < length; from += partWords {
		if from > 0 || len(w.pending) >= flushSize {
			w.flush()
		}
		w.writeCommand(w.verb, key, from, min(from+partWords, length))
	}
	w.words.AddNumbers("", w.words.Shift.Apply(w.expires))
	w.writeCommand("PEXPIREAT", key, length, length+1)
}

// writeCommand takes a range of the words as the arguments that follow the key.
func (w *writer) writeCommand(verb, key string, from, to int) {
	w.pending = redcon.AppendArray(w.pending, 2+to-from)
	w.pending = redcon.AppendBulkString(w.pending, verb)
	w.pending = redcon.AppendBulkString(w.pending, key)
	for i := from; i < to; i++ {
		w.pending = redcon.AppendBulk(w.pending, w.words.Word(i))
	}
}

func (w *writer) flush() {
	if w.err == nil {
		w.checksum = crc32.Update(w.checksum, castagnoli, w.pending)
		_, w.err = w.dst.Write(w.pending)
	}
	w.pending = w.pending[:0]
}
