package relay

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A sender is the client.Backend for Redis. All of it belongs to the client's goroutine.
type sender struct {
	door   *Door
	client *client.Conn

	link *link // nil while there is no connection to Redis
	away error // why not
	// checksInfo says that the client has sent INFO, as ioredis does before it takes a connection to be ready.
	checksInfo bool
	// report is the receiver's, as last read. With no link, the sender itself keeps its session.
	report report
	// own is what the sender knows of the link, and starts afresh with each.
	own linkState

	framing   framing
	outgoing  outgoing
	laneCalls laneCalls
	eval      batch.Eval // for calls in place
}

// linkState is the sender's side of a link.
type linkState struct {
	// standIn marks a link to another node than the client's, which is down.
	standIn  bool
	posted   mark
	forecast forecast
	wroteAt  time.Time
	commands upstream.Commands // nil while they are not known
}

// framing is how the client's bytes are being passed on.
type framing uint8

const (
	betweenRequests framing = iota
	inRequest               // Redis cannot answer until it has more of them
	asBytes                 // for good
)

// outgoing is what has not been written to the link yet.
type outgoing struct {
	request []byte
	expects []expect
	// fence is how many of expects stand before the last lane call, and so cannot count later ones.
	fence int
	bytes int // for mark
}

func (o *outgoing) empty() bool { return len(o.request) == 0 && len(o.expects) == 0 }

func (o *outgoing) expect(e expect) {
	o.bytes += e.size
	if len(o.expects) == o.fence {
		o.expects = append(o.expects, e)
	} else {
		o.expects = appendExpect(o.expects, e)
	}
}

func (s *sender) session() *session.State { return &s.report.session }

func (s *sender) Begin() error {
	if err := s.attach(false); err != nil {
		return err
	}
	if s.link == nil && s.client.Exposed() && s.door.Upstream.Record.Vouches(engine.Credentials{}) {
		return client.ErrProtected
	}
	return nil
}

func (s *sender) Serve(name []byte, req *resp.Request) error {
	if s.outgoing.empty() && s.laneCalls.empty() {
		s.look()
	}
	if limiter := command.Find(name); limiter != nil {
		return s.limit(limiter, req)
	}
	if s.claimKeys(name, req) {
		return s.forward(req, s.expectationOf(name, req))
	}
	s.checksInfo = s.checksInfo || string(name) == "info"
	if !s.laneCalls.empty() {
		if err := s.Flush(); err != nil {
			return err
		}
		s.look()
	}
	if s.outgoing.empty() {
		if served, err := s.serveAway(name, req); served || err != nil {
			return err
		}
	}
	return s.relay(name, req)
}

// relay sends a command that has no lane call waiting before it.
func (s *sender) relay(name []byte, req *resp.Request) error {
	if s.claimKeys(name, req) {
		return s.forward(req, s.expectationOf(name, req))
	}
	if s.blocks(name) {
		s.beforeBlocking()
	}
	s.own.forecast.noteBarrier(string(name), s.nextPost())
	if watch := watched[string(name)]; watch != nil {
		return watch(s, req)
	}
	if len(req.Args)+req.Left == 0 {
		return s.forward(req, expect{kind: blank})
	}
	return s.forward(req, s.expectationOf(name, req))
}

// forward sends a request as it came.
func (s *sender) forward(req *resp.Request, e expect) error {
	s.outgoing.request = append(s.outgoing.request, req.Raw...)
	return s.complete(req, e)
}

// complete follows a request's held arguments with the rest, if any, as it
// arrives, and then with any that the proxy adds.
func (s *sender) complete(req *resp.Request, e expect, added ...string) error {
	s.outgoing.expect(e)
	if req.Left > 0 {
		s.framing = inRequest
		if err := s.client.In.Rest(&s.outgoing.request); err != nil {
			return err
		}
		s.framing = betweenRequests
	}
	s.outgoing.request = resp.AppendBulks(s.outgoing.request, added...)
	return s.flushIfLarge()
}

// probe sends a request of the proxy's own.
func (s *sender) probe(edit func(*receiver, *resp.Value), args ...string) {
	s.outgoing.request = resp.AppendCommand(s.outgoing.request, args...)
	s.outgoing.expect(expect{hidden: true, edit: edit})
}

func (s *sender) flushIfLarge() error {
	if len(s.outgoing.request) < 2*client.FlushSize && len(s.outgoing.expects) < softExpects {
		return nil
	}
	return s.Flush()
}

func (s *sender) Flush() error {
	s.own.forecast.strangerConfirmed = false
	if err := s.send(); err != nil {
		return err
	}
	return s.holdBack()
}

// send decides the lane calls, and writes the other requests.
func (s *sender) send() error {
	if err := s.decideLaneCalls(); err != nil {
		return err
	}
	if err := s.client.WriteReplies(); err != nil || s.outgoing.empty() {
		return err
	}
	if err := s.post(); err != nil {
		s.outgoing = outgoing{}
		return err
	}
	return s.write()
}

// nextPost is the number that the post of what is now outgoing will have.
func (s *sender) nextPost() int64 { return s.own.posted.posts + 1 }

func (s *sender) post() error {
	o, posted := &s.outgoing, &s.own.posted
	if s.link == nil {
		return errLinkClosed
	}
	if len(o.expects) == 0 {
		return nil
	}
	*posted = mark{posted.posts + 1, posted.expects + int64(len(o.expects)), posted.bytes + int64(o.bytes)}
	o.expects = append(o.expects, expect{kind: checkpoint, mark: *posted})
	err := s.link.post(o.expects)
	o.expects, o.fence, o.bytes = recycleExpects(o.expects), 0, 0
	s.report.phase = max(s.report.phase, busy)
	return err
}

// write leaves a failure to the receiver, which delivers what Redis said last,
// and decides whether the client may stay.
func (s *sender) write() error {
	request := s.outgoing.request
	s.outgoing.request = resp.Recycle(request)
	if len(request) == 0 {
		return nil
	}
	s.own.wroteAt = time.Now()
	if _, err := s.link.conn.Write(request); err == nil {
		return nil
	}
	s.link.conn.CloseWrite()
	if s.laneCalls.empty() { // or else the receiver waits for their post
		<-s.link.done
	}
	if s.client.Interrupted() {
		return errLinkClosed
	}
	return nil
}

// look reads the receiver's report, and lets go of a link that is of no more
// use. Nothing may be outgoing.
func (s *sender) look() {
	if s.link == nil {
		return
	}
	s.link.ledger.read(&s.report)
	if s.session().Trust == session.Accepted {
		s.own.commands = s.link.conn.Node.Commands(s.session().Identity, s.own.wroteAt)
	}
	switch {
	case s.report.phase == ended:
		s.detach()
	case s.report.phase != idle:
	case s.report.demoted && s.session().Restorable() && s.link.conn.Age() > redialPause:
		if s.session().Tracking() {
			s.client.Replies = append(s.client.Replies, invalidateAll...)
		}
		s.detach()
	default:
		s.own.forecast.settle(s.session())
	}
}

// Malformed lets Redis itself refuse the input, after the replies that are due.
func (s *sender) Malformed(problem resp.ProtocolError) error {
	if err := s.send(); err != nil {
		return err
	}
	s.look()
	// Given only the end of a request, Redis would take it for commands.
	dropping := s.client.In.Midway() && s.framing != inRequest
	if s.link == nil || dropping || problem.Unauthenticated() {
		return client.ProtocolError(problem)
	}
	s.outgoing.expect(expect{kind: handover})
	return s.pipe()
}

// pipe passes the rest of the client's stream, unframed.
func (s *sender) pipe() error {
	s.framing = asBytes
	s.link.piped.Store(true)
	return s.client.In.PassAll(&s.outgoing.request)
}
