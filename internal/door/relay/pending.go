package relay

import (
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// A client with more than this pending is closed. That happens only in a transaction,
// or behind a command that blocks. Elsewhere the sender waits for replies long before.
const (
	maxReplies = 1 << 18
	maxBytes   = 32 << 20
)

// A pendingReply says what will answer a request, and what to do with that. The zero
// value is one reply, passed on as it is.
type pendingReply struct {
	kind replyKind
	// hidden marks a request of the proxy's own. The client sees no reply to it.
	hidden bool
	// inExec marks a queued command, whose reply is part of EXEC's.
	inExec bool
	// modifier marks a command that applies to the next one, such as ASKING.
	modifier bool
	// more is how many more of the same follow. For confirmations, -1 means as
	// many as the client has subscriptions.
	more int
	// size is the bytes of the client's text that are kept until the reply has come.
	size int
	text string
	edit editor

	call    *callInPlace     // for callReply and localReply
	top     *command.Top     // for a localReply with no call
	script  *appscript.Alias // to remember, if Redis takes the script
	flushed totals           // for endOfFlush
}

// An editor is given a whole reply. It may change it, and learn the connection's state from it.
type editor func(r *receiver, reply *resp.Value)

// A callInPlace is a limiter call that is answered in its turn among the relayed commands.
type callInPlace struct {
	*engine.Call
	command *command.Command
	since   time.Time
	// written is when the sender wrote the script call, or nil until it does.
	written atomic.Pointer[time.Time]
}

// totals are running counts of what a sender has flushed, or its receiver has answered.
type totals struct {
	flushes int64
	replies int64 // a run of merged ones counts once
	bytes   int64 // that they hold, here or in Redis
}

type replyKind uint8

const (
	plainReply    replyKind = iota
	editedIfError           // like plainReply, but edit is only for an error
	signInReply             // like plainReply, but Redis may leave a refusal out: see forwardSignIn
	callReply               // to a script call that stands for a limiter call
	confirmations           // of the kind of subscription in text, or else one error
	execReply               // a header, and then the queued commands' replies
	errorOrRaw              // an error, or else the stream stops being replies
	monitorReply            // none, if the connection monitors already

	// Redis sends nothing for these.
	noReply     // an empty request, or the end of EXEC's replies
	localReply  // the receiver works it out
	readyReply  // it is in text
	startRaw    // the stream stops being replies
	closeClient // a call before it could not be answered
	endOfFlush
)

// wakesReceiver reports whether the receiver must see p before anything comes from Redis.
func (p *pendingReply) wakesReceiver() bool { return p.kind == callReply || p.kind >= monitorReply }

// mergeable reports whether a run of such replies can be kept as a count, so
// that a pipeline of any length takes no memory.
func (p *pendingReply) mergeable() bool {
	return (p.kind == plainReply || p.kind == noReply) && p.edit == nil && !p.hidden
}

func appendPending(list []pendingReply, p pendingReply) []pendingReply {
	if len(list) > 0 && p.mergeable() {
		last := &list[len(list)-1]
		if last.mergeable() && last.kind == p.kind && last.inExec == p.inExec {
			last.more += 1 + p.more
			return list
		}
	}
	return append(list, p)
}

// recyclePending empties a list, and lets go of a large one.
func recyclePending(list []pendingReply) []pendingReply {
	if cap(list) > 256 {
		return nil
	}
	clear(list)
	return list[:0]
}

// A pendingQueue is the replies that a receiver expects, in order.
type pendingQueue struct {
	items []pendingReply
	first int
}

func (q *pendingQueue) len() int { return len(q.items) - q.first }

// head is nil for an empty queue, and valid until the next push.
func (q *pendingQueue) head() *pendingReply {
	if q.len() == 0 {
		return nil
	}
	return &q.items[q.first]
}

// headIsLast reports whether the client is due no reply after the next.
func (q *pendingQueue) headIsLast() bool {
	for i := q.first + 1; i < len(q.items); i++ {
		if q.items[i].kind != endOfFlush {
			return false
		}
	}
	return q.head().more == 0
}

func (q *pendingQueue) push(more []pendingReply) {
	if q.first > q.len() {
		n := copy(q.items, q.items[q.first:])
		clear(q.items[n:])
		q.items, q.first = q.items[:n], 0
	}
	q.items = append(q.items, more...)
}

// pushFront puts items before the rest.
func (q *pendingQueue) pushFront(items []pendingReply) {
	if len(items) <= q.first {
		q.first -= len(items)
		copy(q.items[q.first:], items)
		return
	}
	q.items, q.first = append(items, q.items[q.first:]...), 0
}

// pop takes off the head, or one of the replies that were merged into it.
func (q *pendingQueue) pop() {
	if p := q.head(); p.more > 0 && p.mergeable() {
		p.more--
		return
	}
	q.items[q.first] = pendingReply{}
	q.first++
	if q.len() == 0 {
		q.items, q.first = recyclePending(q.items[:0]), 0
	}
}
