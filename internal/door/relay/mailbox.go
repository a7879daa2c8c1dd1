package relay

import (
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A phase is where a connection's replies stand.
//
//	        a flush          the last reply is ready
//	idle ──────────► busy ◄─────────────────────────► delivering
//	 ▲                │ │           a flush                │ it is written
//	 └────────────────│─│──────────────────────────────────┘
//	                  │ └─► raw: after SYNC or bad input, only bytes pass
//	   from any phase ▼
//	               ending ─► ended: the connection to Redis is lost or closed
//
// Only while it is idle may the sender write to the client itself.
type phase uint8

const (
	idle       phase = iota // the client has all its replies
	busy                    // some are due
	delivering              // the last is being written
	raw
	ending
	ended
)

// progress is how far the receiver has come.
type progress struct {
	phase phase
	// session is as of the last reply.
	session  session.State
	answered totals
	// reads counts the times that Redis has sent something.
	reads int64
	// late is how many replies will be dropped: their calls timed out, and were answered.
	late int
	// known is how Redis knows the connection, if the proxy has asked.
	known upstream.ClientID
	// demoted says that the connection leads to a replica, and a new one may not.
	demoted bool
}

// A mailbox is all that a sender and its receiver share. Pending replies go one way
// through it, and progress the other. Its lock is never held over a read or a write.
type mailbox struct {
	toSender, toReceiver chan struct{} // signalled on a change

	mu       sync.Mutex
	progress progress
	inbox    []pendingReply
	// reserved says that requests have been written whose pending replies are still to be put.
	reserved bool
	// asleep says that the receiver expects nothing, and waits in a read.
	asleep bool
}

func newMailbox(start progress) *mailbox {
	return &mailbox{progress: start, asleep: true, toSender: make(chan struct{}, 1), toReceiver: make(chan struct{}, 1)}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// put is for the sender. asleep says that the receiver will not look at the mailbox
// until Redis sends something.
func (m *mailbox) put(replies []pendingReply) (asleep, open bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reserved {
		m.reserved = false
		signal(m.toReceiver)
	}
	if m.progress.phase >= raw {
		return false, m.progress.phase == raw
	}
	asleep, m.asleep = m.asleep, false
	m.inbox = append(m.inbox, replies...)
	m.progress.phase = busy
	return asleep, true
}

// reserve is for a sender that will write requests before it puts their replies.
// Until it has, the receiver waits rather than take a reply for one that nobody asked for.
func (m *mailbox) reserve() (open bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.progress.phase >= raw {
		return false
	}
	m.progress.phase, m.reserved = busy, true
	return true
}

// read is for the sender. It waits out the phases that pass by themselves.
func (m *mailbox) read(into *progress) {
	for {
		m.mu.Lock()
		*into = m.progress
		m.mu.Unlock()
		if into.phase != delivering && into.phase != ending {
			return
		}
		<-m.toSender
	}
}

// await is read, until done holds or the connection has ended. It reports false
// if the timeout comes first. A nil timeout never does.
func (m *mailbox) await(into *progress, done func() bool, timeout <-chan time.Time) bool {
	for m.read(into); !done() && into.phase != ended; m.read(into) {
		select {
		case <-m.toSender:
		case <-timeout:
			return false
		}
	}
	return true
}

// take is for the receiver. It moves the inbox to the queue, after waiting for
// whatever was reserved. If last is set, nothing more can be put.
func (m *mailbox) take(queue *pendingQueue, last bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.reserved && (last || len(m.inbox) == 0) {
		m.mu.Unlock()
		<-m.toReceiver
		m.mu.Lock()
	}
	m.moveInbox(queue)
	if last {
		m.progress.phase = ending
	}
}

func (m *mailbox) moveInbox(queue *pendingQueue) {
	queue.push(m.inbox)
	m.inbox = recyclePending(m.inbox)
}

// beginDelivery is for a receiver that is about to write the last reply it
// expects. The client may send its next request the moment that it has that,
// and the sender should then find the phase idle.
func (m *mailbox) beginDelivery() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.progress.phase == busy && len(m.inbox) == 0 && !m.reserved {
		m.progress.phase = delivering
	}
}

// publish is for a receiver that has written all it has. It moves the inbox to
// the queue, and reports whether there was anything in it.
func (m *mailbox) publish(p *progress, queue *pendingQueue) (took bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	took = len(m.inbox) > 0
	m.moveInbox(queue)
	m.progress, m.asleep = *p, queue.len() == 0
	if p.phase < raw {
		m.progress.phase = busy
		if m.asleep && !m.reserved {
			m.progress.phase = idle
		}
	}
	signal(m.toSender)
	return took
}
