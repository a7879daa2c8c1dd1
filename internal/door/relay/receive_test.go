package relay

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// A scripted backend runs a receiver on replies that are given, in place of Redis's.
type scripted struct {
	client.Backend
	run func()
}

func (s scripted) Begin() error { s.run(); return io.EOF }
func (scripted) Flush() error   { return nil }
func (scripted) Finish(error)   {}

// receive returns the receiver after it has read all that Redis sent. What it has for the client is in its out.
func receive(t *testing.T, pending []pendingReply, fromRedis string) (r *receiver) {
	m := metrics.New(func() float64 { return 0 })
	door := &Door{Engine: &chain.Chain{Meter: meter.New(m, command.Labels())}}
	clients := client.NewServer(client.Config{MaxClients: 1, Budget: &outbox.Budget{}, Log: slog.New(slog.DiscardHandler), Metrics: m})
	clients.NewBackend = func(c *client.Conn) client.Backend {
		return scripted{run: func() {
			start := progress{session: session.New()}
			start.session.Auth = session.Authenticated
			r = &receiver{door: door, client: c, redis: newRedisConn(nil, start), in: resp.NewReplies(strings.NewReader(fromRedis)), progress: start}
			r.pending.push(pending)
			if err := r.relayReplies(); !errors.Is(err, io.EOF) {
				t.Errorf("the replies ended with %v", err)
			}
			_ = r.answerWithoutRedis()
		}}
	}
	near, far := net.Pipe()
	defer near.Close()
	clients.Admit(far, "")
	_ = clients.Drain(t.Context(), nil)
	return r
}

// pendingFor returns what the handlers expect for some commands.
func pendingFor(t *testing.T, commands ...string) []pendingReply {
	s := sender{door: &Door{Engine: new(chain.Chain)}}
	for _, line := range commands {
		args := strings.Fields(line)
		if err := s.relay([]byte(strings.ToLower(args[0])), &resp.Request{Args: args}); err != nil {
			t.Fatal(err)
		}
	}
	return s.outgoing.replies
}

// lines writes RESP with a space for each line's end.
func lines(text string) string { return strings.Join(append(strings.Fields(text), ""), "\r\n") }

func TestRepliesAreMatchedToCommandsAndTeachTheState(t *testing.T) {
	const same = "the same"
	plain := func(s *session.State) bool { return s.Plain() }
	inDB := func(db int) func(*session.State) bool {
		return func(s *session.State) bool { return s.Identity.DB == db && s.Plain() }
	}
	tests := []struct {
		name                string
		commands            []string
		fromRedis, toClient string
		state               func(*session.State) bool
	}{
		{"a SELECT that is accepted", []string{"GET k", "SELECT 3"}, "$-1 +OK", same, inDB(3)},
		{"a SELECT that is refused", []string{"SELECT 99"}, "-ERR", same, inDB(0)},
		{"a push between replies", []string{"GET k", "SELECT 3"}, "_ >2 $10 invalidate _ +OK", same, inDB(3)},
		{"a SELECT acts at EXEC", []string{"MULTI", "SELECT 3", "GET k", "EXEC"}, "+OK +QUEUED +QUEUED *2 +OK $-1", same, inDB(3)},
		{"but not at an EXEC that aborts", []string{"MULTI", "SELECT 3", "EXEC"}, "+OK +QUEUED *-1", same, inDB(0)},
		{"nor after DISCARD", []string{"MULTI", "SELECT 3", "DISCARD"}, "+OK +QUEUED +OK", same, inDB(0)},
		{"an open transaction", []string{"MULTI", "GET k"}, "+OK +QUEUED", same, (*session.State).InTransaction},
		{"a confirmation for each channel, and a message among them", []string{"SUBSCRIBE a b"},
			"*3 $9 subscribe $1 a :1 *3 $7 message $1 a $1 x *3 $9 subscribe $1 b :2", same, (*session.State).Subscribed},
		{"UNSUBSCRIBE from all", []string{"SUBSCRIBE a b", "UNSUBSCRIBE", "SELECT 3"},
			"*3 $9 subscribe $1 a :1 *3 $9 subscribe $1 b :2 *3 $11 unsubscribe $1 a :1 *3 $11 unsubscribe $1 b :0 +OK", same, inDB(3)},
		{"replies that are turned off", []string{"CLIENT REPLY OFF", "INCR n", "CLIENT REPLY ON", "INCR n"}, "+OK :1 +OK :2", "+OK :2", plain},
		{"one reply that is skipped", []string{"CLIENT REPLY SKIP", "INCR n", "INCR n"}, "+OK :1 :2", ":2", plain},
		{"NOAUTH", []string{"GET k"}, "-NOAUTH", same, func(s *session.State) bool { return s.Auth == session.Unauthenticated }},
		{"ASKING lasts for one command", []string{"ASKING", "GET k"}, "+OK $-1", same, plain},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			r := receive(t, pendingFor(t, tt.commands...), lines(tt.fromRedis))
			if tt.toClient == same {
				tt.toClient = tt.fromRedis
			}
			if got, want := string(r.out), lines(tt.toClient); got != want {
				t.Errorf("the client got %q, want %q", got, want)
			}
			if r.pending.len() > 0 || !tt.state(r.session()) {
				t.Errorf("%d replies are still pending, and the state is %+v", r.pending.len(), r.session())
			}
		})
	}
}

func TestExecCountsTheRepliesThatTheClientWillSee(t *testing.T) {
	top := pendingReply{kind: localReply, top: command.ReadTop(&resp.Request{Args: []string{"CL.TOP"}})}
	pending := slices.Concat(pendingFor(t, "MULTI"), []pendingReply{{hidden: true}, top, top}, pendingFor(t, "INCR n", "EXEC"))
	r := receive(t, pending, lines("+OK +QUEUED +QUEUED *2 +hidden :1"))
	if got, want := string(r.out), lines("+OK +QUEUED +QUEUED +QUEUED *3 *0 *0 :1"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALaneCallsReplyTakesItsPlaceAmongRedis(t *testing.T) {
	s := sender{progress: progress{session: session.New()}}
	addCall := func() {
		limiter := command.Find([]byte("cl.release"))
		limiter.Read(&resp.Request{Args: []string{"CL.RELEASE", "k", "id"}}, nil, s.laneCalls.next())
		if err := s.addLaneCall(limiter); err != nil {
			t.Fatal(err)
		}
	}
	addCall()
	s.outgoing.expect(pendingReply{})
	s.outgoing.expect(pendingReply{})
	addCall()
	s.outgoing.expect(pendingReply{})
	s.interleave()
	r := receive(t, s.outgoing.replies, lines("+a +b +c"))
	if got, want := string(r.out), lines(":0 +a +b :0 +c"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
