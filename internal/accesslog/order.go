package accesslog

import (
	"cmp"
	"container/heap"
	"errors"
	"math"
	"slices"
	"time"
)

// disorder is how much older than an earlier line of its log a line may be.
const disorder = int64(time.Minute)

var errLate = errors.New("it is more than a minute out of order: sort the log by time, and name several logs one by one in place of joining them")

// A Reader merges logs by time. They may follow one another in any order, or overlap.
// It holds about a minute's entries.
type Reader struct {
	// Skipped has the lines that could not be read, or that came too late to be put in order.
	Skipped Skipped

	logs    queue[*progress] // those that have not ended, the least advanced first
	waiting queue[*Entry]
	now     int64 // the time of the last entry given out
}

// A progress is how far one log has been read.
type progress struct {
	*file
	rank int
	// The times of its last two entries. With one alone, a single wrong date
	// would seem to say that the log had moved on.
	last, previous int64
}

// settled is the time before which the log has no more entries.
func (p *progress) settled() int64 { return min(p.last, p.previous) - disorder }

func (p *progress) Before(other *progress) bool { return p.settled() < other.settled() }

// Before orders entries by time, and those of one instant as they were written.
func (e *Entry) Before(other *Entry) bool {
	if e.Time != other.Time {
		return e.Time < other.Time
	}
	if e.rank != other.rank {
		return e.rank < other.rank
	}
	return e.Place.Line < other.Place.Line
}

// NewReader reads each log up to its first entry. A log with lines, but no entry, is an error.
func NewReader(logs []Log) (*Reader, error) {
	r := new(Reader)
	type opened struct {
		*file
		first *Entry
	}
	var all []opened
	for _, log := range logs {
		f, first, err := r.open(log)
		if err != nil {
			return nil, err
		}
		if first != nil {
			all = append(all, opened{f, first})
		}
	}
	// Entries of one instant go by rank, which must not depend on how the logs were listed.
	slices.SortFunc(all, func(a, b opened) int {
		return cmp.Or(cmp.Compare(a.first.Time, b.first.Time), cmp.Compare(a.place.Log, b.place.Log))
	})
	for rank, log := range all {
		log.first.rank = rank
		heap.Push(&r.waiting, log.first)
		heap.Push(&r.logs, &progress{file: log.file, rank: rank, last: log.first.Time})
	}
	return r, nil
}

func (r *Reader) open(log Log) (f *file, first *Entry, err error) {
	var own Skipped
	if f, err = openFile(log, &own); err != nil {
		return nil, nil, err
	}
	if first, err = f.next(); err != nil {
		return nil, nil, err
	}
	if first == nil && own.Lines > 0 {
		return nil, nil, own.Err(log.Name)
	}
	r.Skipped.Lines += own.Lines
	room := maxProblems - len(r.Skipped.Problems)
	r.Skipped.Problems = append(r.Skipped.Problems, own.Problems[:min(room, len(own.Problems))]...)
	f.skipped = &r.Skipped
	return f, first, nil
}

// Next returns the oldest entry that it has not yet given, or nil at the end.
func (r *Reader) Next() (*Entry, error) {
	for len(r.logs) > 0 && r.oldestWaiting() >= r.logs[0].settled() {
		if err := r.read(); err != nil {
			return nil, err
		}
	}
	if len(r.waiting) == 0 {
		return nil, nil
	}
	e := heap.Pop(&r.waiting).(*Entry)
	r.now = e.Time
	return e, nil
}

func (r *Reader) oldestWaiting() int64 {
	if len(r.waiting) == 0 {
		return math.MaxInt64
	}
	return r.waiting[0].Time
}

// read takes one entry from the least advanced log.
func (r *Reader) read() error {
	log := r.logs[0]
	e, err := log.next()
	switch {
	case err != nil:
		return err
	case e == nil:
		heap.Pop(&r.logs)
	case e.Time < r.now:
		r.Skipped.Add(e.Place, errLate)
	default:
		e.rank = log.rank
		heap.Push(&r.waiting, e)
		log.last, log.previous = e.Time, log.last
		heap.Fix(&r.logs, 0)
	}
	return nil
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
