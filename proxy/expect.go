package proxy

import "github.com/cellproxy/cellproxy/internal/resp"

// An expect says what answers a request, and what to do with that. The zero
// value is one reply, passed on as it is.
type expect struct {
	kind expectKind
	// more is how many more of the same follow. For a subscription it is how
	// many more confirmations, or -1 for as many as there are subscriptions.
	more int
	// hidden marks a request of the proxy's own. The client sees no reply to it.
	hidden bool
	// inner marks a command that runs in EXEC.
	inner bool
	text  string
	entry *entry
	// edit is given the whole reply, may change it, and learns the state from it.
	edit func(l *link, reply *resp.Value)
}

type expectKind uint8

const (
	ordinary     expectKind = iota
	editError               // like ordinary, but edit is only for an error
	signIn                  // like ordinary, but Redis may leave a refusal out: see forwardSignIn
	decision                // entry's script call, in place
	subscription            // confirmations of the kind in text, or one error
	execution               // EXEC: the replies of the queued commands follow its header
	monitor                 // no reply, if the connection monitors already
	takeover                // an error, or else the stream stops being replies

	// These get no reply.
	blank    // an empty request, or the end of EXEC's replies
	ready    // text is the reply, and is due when its turn comes
	handover // the stream stops being replies
)

// appendExpect counts ordinary replies in a row, so that a pipeline of any
// length takes no memory.
func appendExpect(queue []expect, e expect) []expect {
	if last := len(queue) - 1; last >= 0 && e.countable() && queue[last].countable() && queue[last].inner == e.inner {
		queue[last].more += 1 + e.more
		return queue
	}
	return append(queue, e)
}

func (e *expect) countable() bool { return e.kind == ordinary && e.edit == nil && !e.hidden }

// expectations is a queue.
type expectations struct {
	items []expect
	first int
}

func (q *expectations) len() int { return len(q.items) - q.first }

// head is valid until the next push.
func (q *expectations) head() *expect {
	if q.len() == 0 {
		return nil
	}
	return &q.items[q.first]
}

func (q *expectations) push(more []expect) {
	if q.first > q.len() {
		n := copy(q.items, q.items[q.first:])
		clear(q.items[n:])
		q.items, q.first = q.items[:n], 0
	}
	for _, e := range more {
		q.items = appendExpect(q.items, e)
	}
}

// pushFront puts items before the rest.
func (q *expectations) pushFront(items []expect) {
	if len(items) <= q.first {
		q.first -= len(items)
		copy(q.items[q.first:], items)
		return
	}
	q.items, q.first = append(items, q.items[q.first:]...), 0
}

// pop takes off the head, or one of those that it counts.
func (q *expectations) pop() {
	if e := q.head(); e.kind == ordinary && e.more > 0 {
		e.more--
		return
	}
	q.items[q.first] = expect{}
	if q.first++; q.len() == 0 {
		if q.items, q.first = q.items[:0], 0; cap(q.items) > 256 {
			q.items = nil
		}
	}
}
