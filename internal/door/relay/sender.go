package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A sender is the client.Backend for Redis. All of it belongs to the client's goroutine.
type sender struct {
	door   *Door
	client *client.Conn

	// redis is nil while the client has no connection to Redis, and outage then says why.
	redis  *redisConn
	outage error
	connState
	// progress is the receiver's, as last read. With no connection, the sender itself keeps its session.
	progress progress
	// checksInfo says that the client has sent INFO, as ioredis does before it takes a connection to be ready.
	checksInfo bool

	framing   framing
	outgoing  outgoing
	laneCalls laneCalls
	eval      batch.Eval // working memory for calls in place
	// spareReplies is an empty list, which interleave swaps with the outgoing one.
	spareReplies []pendingReply
}

// connState is what the sender knows of its connection to Redis. It starts afresh with each.
type connState struct {
	// onOtherNode says that the client's own cluster node is down. The connection
	// leads to another, and serves only to prove the client's rights.
	onOtherNode bool
	flushed     totals
	unconfirmed unconfirmed
	wroteAt     time.Time
	commands    upstream.Commands // nil while they are not known
}

// framing is how the client's bytes are being passed on.
type framing uint8

const (
	betweenRequests framing = iota
	inRequest               // Redis cannot answer until it has the rest
	rawBytes                // the stream is no longer requests, for good
)

func (s *sender) session() *session.State { return &s.progress.session }

// nextFlush is the number of the flush that will send what is now outgoing.
func (s *sender) nextFlush() int64 { return s.flushed.flushes + 1 }

// due reports whether some reply to a flush, given by its number, has yet to come.
func (s *sender) due(flush int64) bool { return flush > s.progress.answered.flushes }

// noteKey says that an outgoing request uses a key.
func (s *sender) noteKey(hash uint64) {
	s.unconfirmed.noteKey(hash, s.nextFlush(), s.progress.answered.flushes)
}

// outgoing is the requests that have not been written to Redis yet, and their replies.
type outgoing struct {
	request []byte
	replies []pendingReply
	// mergeFrom is the first entry that later replies may be merged into. A limiter
	// call's reply goes before it, so earlier entries must stay as they are.
	mergeFrom int
	// calls are those in place among the requests.
	calls []*callInPlace
	// bytes is the memory that the replies hold while they are pending.
	bytes int
}

func (o *outgoing) empty() bool { return len(o.request) == 0 && len(o.replies) == 0 }

func (o *outgoing) expect(p pendingReply) {
	o.bytes += p.size
	if len(o.replies) == o.mergeFrom {
		o.replies = append(o.replies, p)
	} else {
		o.replies = appendPending(o.replies, p)
	}
}

// laneCalls are limiter calls that will go to the engine together. Commands that
// they cannot affect, nor be affected by, may stand between them.
type laneCalls struct {
	calls     engine.Calls
	positions []position // of each call
	request   engine.Request
	// keys has the hashes of the keys of the first `hashed` calls.
	keys   map[uint64]struct{}
	hashed int
	// servedAt is when a lane last decided for the client, and servedAs as whom.
	servedAt time.Time
	servedAs engine.Identity
	// shedAt is when the last calls were refused for overload, if they were.
	shedAt time.Time
}

// A position is where a call stands among the outgoing requests, and its command.
type position struct {
	requestBytes, replies int
	command               *command.Command
}

func (l *laneCalls) empty() bool { return len(l.positions) == 0 }

// next returns the call that will join the list if it is given a position.
func (l *laneCalls) next() *engine.Call {
	l.calls.List = l.list()
	return l.calls.Next()
}

func (l *laneCalls) list() []*engine.Call { return l.calls.List[:len(l.positions)] }

func (l *laneCalls) hasKey(hash uint64) bool {
	if l.empty() {
		return false
	}
	if l.keys == nil {
		l.keys = map[uint64]struct{}{}
	}
	for _, c := range l.list()[l.hashed:] {
		for i := range c.Charges {
			l.keys[hashKey(c.Charges[i].Key)] = struct{}{}
		}
	}
	l.hashed = len(l.positions)
	_, found := l.keys[hash]
	return found
}

func (l *laneCalls) clear() {
	l.calls.Clear()
	if l.hashed > 0 {
		clear(l.keys)
	}
	l.positions, l.hashed, l.request.Calls = l.positions[:0], 0, nil
}
