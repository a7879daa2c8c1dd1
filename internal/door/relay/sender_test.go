package relay

import (
	"bufio"
	"context"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/outbox"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

// A staged sender runs a test's steps when it has connected, before it reads anything.
type staged struct {
	*sender
	steps func(*sender)
}

func (s staged) Begin() error {
	err := s.sender.Begin()
	if err == nil && s.redis != nil {
		s.steps(s.sender)
	}
	return err
}

// connect returns the client's end of a connection to such a sender.
func connect(t *testing.T, redis *testredis.Server, steps func(*sender)) net.Conn {
	log, m := slog.New(slog.DiscardHandler), metrics.New(func() float64 { return 0 })
	up, err := upstream.New(upstream.Config{URL: redis.Addr, Timeout: time.Minute, Log: log, Metrics: m, MaxLanes: 1})
	if err != nil {
		t.Fatal(err)
	}
	up.Start()
	door := &Door{Engine: &chain.Chain{Store: up, Meter: meter.New(m, command.Labels())}, Upstream: up, Timeout: time.Minute, AnswersInOutage: func() bool { return true }}
	clients := client.NewServer(client.Config{MaxClients: 1, Budget: &outbox.Budget{}, Log: log, Metrics: m})
	clients.NewBackend = func(c *client.Conn) client.Backend { return staged{door.NewBackend(c).(*sender), steps} }
	near, far := net.Pipe()
	_ = near.SetDeadline(time.Now().Add(time.Minute))
	clients.Admit(far, "")
	t.Cleanup(func() {
		_ = near.Close()
		_ = clients.Drain(context.Background(), nil)
		up.Close()
	})
	return near
}

func TestAConnectionThatEndsAtOnceLeavesAnOutage(t *testing.T) {
	redis, ended := testredis.Start(t), make(chan struct{})
	conn := connect(t, redis, func(s *sender) {
		redis.Kill(t)
		<-s.redis.done
		// The sender has not looked at the mailbox, and still takes the connection to be idle.
		if s.progress.phase != idle {
			t.Errorf("the race was not made: the phase is %d", s.progress.phase)
		}
		close(ended)
	})
	<-ended
	for request, want := range map[string]string{
		"CL.THROTTLE k 9 1 1": "-Cell error: Store error: Redis is unavailable",
		"GET k":               "-LOADING cellproxy: Redis is unavailable",
	} {
		_, _ = io.WriteString(conn, request+"\r\n") // a failure shows in the read
		if got, err := bufio.NewReader(conn).ReadString('\n'); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, %v", request, got, err)
		}
	}
}

// A new connection would hand its replies to the requests that the old one lost.
func TestAClientThatLostRequestsGetsNoNewConnectionOrAnswer(t *testing.T) {
	conn := connect(t, testredis.Start(t), func(s *sender) {
		s.disconnect()
		s.client.Interrupt()
		if err := s.connect(ownNode); err == nil {
			t.Error("it is connected")
		}
		s.session().Transaction = session.Queueing
		if _, err := s.serveIfAway([]byte("exec"), &resp.Request{Args: []string{"EXEC"}}); err == nil {
			t.Error("its EXEC is served")
		}
	})
	if got, err := io.ReadAll(conn); len(got) > 0 || err != nil {
		t.Errorf("got %q, %v; want only the end", got, err)
	}
}

func TestACallInPlaceThatIsWrittenLateIsNoOutage(t *testing.T) {
	conn := connect(t, testredis.Start(t), func(s *sender) {
		s.door.Timeout = time.Second
		limiter, c := command.Find([]byte("cl.throttle")), new(engine.Call)
		limiter.Read(&resp.Request{Args: strings.Fields("CL.THROTTLE k 9 1 1")}, nil, c)
		s.sendInPlace(&callInPlace{Call: c, command: limiter, since: time.Now()}, nil)
		if err := s.tellReceiver(); err != nil {
			t.Error(err)
		}
		time.Sleep(s.door.Timeout * 3 / 2)
		if err := s.write(); err != nil {
			t.Error(err)
		}
	})
	if got, err := bufio.NewReader(conn).ReadString('\n'); got != "*5\r\n" {
		t.Errorf("got %q, %v", got, err)
	}
}
