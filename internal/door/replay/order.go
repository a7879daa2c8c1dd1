package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
)

// runBytes is about how much a sorter holds in memory.
const runBytes = 2 << 20

// A sorter puts records in order of time. No log can be relied on to be in order, since a line is
// written when its request ends, which may be hours after it came. So the sorter writes sorted runs to
// a temporary file, as sort(1) does, and merges them at the end.
type sorter struct {
	// These are the records that are in no run yet. Each is a part of data.
	pending []pendingRecord
	data    []byte

	runs queue[*sortedRun]
	file *os.File
	size int64 // of the file
	// fileErr is why there is no file, so that the runs are in memory.
	fileErr error
}

// A sortKey orders records. Those with equal keys stay in the order in which they were added.
type sortKey struct {
	time int64
	// logStart is the time of the log's first record. It orders a second that spans two rotated logs.
	logStart int64
}

func (k sortKey) compare(other sortKey) int {
	return cmp.Or(cmp.Compare(k.time, other.time), cmp.Compare(k.logStart, other.logStart))
}

type pendingRecord struct {
	sortKey
	from, to int
}

// In a run, each record has a head: the two numbers of its key, and its length.
const headBytes = 8 + 8 + 4

// add keeps a copy of the values.
func (s *sorter) add(key sortKey, values []string) error {
	if s.pending == nil {
		s.pending, s.data = make([]pendingRecord, 0, runBytes/headBytes), make([]byte, 0, runBytes)
	}
	from := len(s.data)
	for _, value := range values {
		s.data = append(binary.AppendUvarint(s.data, uint64(len(value))), value...)
	}
	s.pending = append(s.pending, pendingRecord{key, from, len(s.data)})
	if len(s.data)+headBytes*len(s.pending) < runBytes {
		return nil
	}
	return s.spill()
}

// takeRun empties the pending records into the bytes of a run.
func (s *sorter) takeRun() []byte {
	slices.SortFunc(s.pending, func(a, b pendingRecord) int { return cmp.Or(a.compare(b.sortKey), a.from-b.from) })
	run := make([]byte, 0, len(s.data)+headBytes*len(s.pending))
	for _, record := range s.pending {
		run = binary.LittleEndian.AppendUint64(run, uint64(record.time))
		run = binary.LittleEndian.AppendUint64(run, uint64(record.logStart))
		run = binary.LittleEndian.AppendUint32(run, uint32(record.to-record.from))
		run = append(run, s.data[record.from:record.to]...)
	}
	s.pending, s.data = s.pending[:0], s.data[:0]
	return run
}

func (s *sorter) spill() error {
	if s.file == nil && s.fileErr == nil {
		if s.file, s.fileErr = os.CreateTemp("", "cellproxy-replay-"); s.fileErr == nil {
			_ = os.Remove(s.file.Name()) // so that it goes however the process ends; Windows leaves it to close
		}
	}
	run := s.takeRun()
	if s.file == nil {
		return s.addRun(bytes.NewReader(run))
	}
	if _, err := s.file.Write(run); err != nil {
		return fmt.Errorf("sorting the log: %w: make room, or set TMPDIR to another folder", err)
	}
	from := s.size
	s.size += int64(len(run))
	return s.addRun(io.NewSectionReader(s.file, from, s.size-from))
}

func (s *sorter) addRun(content io.Reader) error {
	run := &sortedRun{rest: bufio.NewReader(content), number: len(s.runs)}
	more, err := run.advance()
	if more {
		heap.Push(&s.runs, run)
	}
	return err
}

// drain visits every record, oldest first. The slice of values is good until the next visit.
func (s *sorter) drain(visit func(time int64, values []string) error) error {
	if err := s.addRun(bytes.NewReader(s.takeRun())); err != nil {
		return err
	}
	s.pending, s.data = nil, nil
	var record []byte
	var values []string
	for len(s.runs) > 0 {
		run := s.runs[0]
		record = slices.Grow(record[:0], run.length)[:run.length]
		if _, err := io.ReadFull(run.rest, record); err != nil {
			return err
		}
		values = appendValues(values[:0], record)
		if err := visit(run.key.time, values); err != nil {
			return err
		}
		switch more, err := run.advance(); {
		case err != nil:
			return err
		case more:
			heap.Fix(&s.runs, 0)
		default:
			heap.Pop(&s.runs)
		}
	}
	return nil
}

func appendValues(values []string, record []byte) []string {
	text := string(record)
	for at := 0; at < len(record); {
		length, width := binary.Uvarint(record[at:])
		from := at + width
		at = from + int(length)
		values = append(values, text[from:at])
	}
	return values
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

// A sortedRun has been read up to the head of its next record.
type sortedRun struct {
	key    sortKey
	length int
	rest   *bufio.Reader
	number int
}

// advance reads the next head.
func (r *sortedRun) advance() (more bool, err error) {
	head, err := r.rest.Peek(headBytes)
	if err != nil {
		if err == io.EOF && len(head) == 0 {
			err = nil
		}
		return false, err
	}
	r.key = sortKey{int64(binary.LittleEndian.Uint64(head)), int64(binary.LittleEndian.Uint64(head[8:]))}
	r.length = int(binary.LittleEndian.Uint32(head[16:]))
	_, err = r.rest.Discard(headBytes)
	return true, err
}

func (r *sortedRun) Before(other *sortedRun) bool {
	return cmp.Or(r.key.compare(other.key), r.number-other.number) < 0
}

// A queue is a heap.Interface.
type queue[T interface{ Before(T) bool }] []T

func (q queue[T]) Len() int           { return len(q) }
func (q queue[T]) Less(i, j int) bool { return q[i].Before(q[j]) }
func (q queue[T]) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue[T]) Push(item any)     { *q = append(*q, item.(T)) }

func (q *queue[T]) Pop() any {
	last := len(*q) - 1
	item := (*q)[last]
	*q = slices.Delete(*q, last, last+1)
	return item
}
