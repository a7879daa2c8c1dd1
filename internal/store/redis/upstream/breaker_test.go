package upstream

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

var breakerEvents = map[string]func(*breaker){
	"timeout":  func(b *breaker) { _ = b.trip(os.ErrDeadlineExceeded) },
	"refused":  func(b *breaker) { _ = b.trip(io.EOF) },
	"answer":   (*breaker).answered,
	"script":   func(b *breaker) { b.moveFrom(halfOpen, serving) },
	"oom":      func(b *breaker) { b.refused("OOM") },
	"loading":  func(b *breaker) { b.refused("LOADING") },
	"check":    (*breaker).forgetRefusal,
	"dial":     func(b *breaker) { _ = b.mayDial() },
	"moment":   func(*breaker) { time.Sleep(2 * redialPause) },
	"interval": func(*breaker) { time.Sleep(recoveryDelay + 1) },
}

func TestBreaker(t *testing.T) {
	for _, tt := range []struct {
		events string
		want   state
		allows string
		logged int
	}{
		{"", serving, "dial call read", 0},
		{"timeout", timedOut, "", 1},
		{"timeout timeout interval", timedOut, "", 1},
		{"timeout answer", halfOpen, "dial", 1},
		{"timeout answer oom", halfOpen, "dial", 1},
		{"timeout answer script", serving, "dial call read", 2},
		{"timeout script", timedOut, "", 1},
		{"refused", down, "call", 1},
		{"refused moment", down, "dial call", 1},
		{"refused moment dial", down, "call", 1},
		{"refused answer", serving, "dial call read", 2},
		{"refused timeout", timedOut, "", 1},
		{"oom oom check", refusing, "dial call read", 1},
		{"loading", refusing, "dial call", 1},
		{"oom interval check", serving, "dial call read", 2},
		{"oom interval oom check", refusing, "dial call read", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			b := &breaker{log: slog.New(slog.NewTextHandler(&log, nil)), gauge: prometheus.NewGauge(prometheus.GaugeOpts{})}
			for event := range strings.FieldsSeq(tt.events) {
				breakerEvents[event](b)
			}
			var allows []string
			for i, err := range []error{b.mayDial(), b.mayCall(), b.mayRead()} {
				if err == nil {
					allows = append(allows, []string{"dial", "call", "read"}[i])
				}
			}
			if got := strings.Join(allows, " "); b.state() != tt.want || got != tt.allows || strings.Count(log.String(), "\n") != tt.logged {
				t.Errorf("after %q: state %d, want %d; allows %q, want %q; log:\n%s", tt.events, b.state(), tt.want, got, tt.allows, &log)
			}
		})
	}
}

func TestOnlyAServerThatAnswersNobodyHasItsBreakerOpened(t *testing.T) {
	const timeout = time.Minute
	var id engine.Identity
	for name, tt := range map[string]struct {
		happen func(*server)
		want   state
	}{
		"no call was answered for a timeout": {func(n *server) { _ = n.Unanswered(time.Now().Add(-timeout), id) }, timedOut},
		"only PING was answered":             {func(n *server) { n.answered(time.Now()); _ = n.Unanswered(time.Now().Add(-timeout), id) }, timedOut},
		"another call was answered":          {func(n *server) { n.Decided(); _ = n.Unanswered(time.Now().Add(-timeout), id) }, serving},
		"the call was sent late":             {func(n *server) { _ = n.Unanswered(time.Now().Add(-timeout/2), id) }, serving},
		"one connection broke":               {func(n *server) { _ = n.ConnectionLost(io.EOF) }, serving},
		"it has all the clients it takes":    {func(n *server) { n.NoteError(rediserr.Reply("ERR max number of clients reached")) }, serving},
		"a client made a mistake":            {func(n *server) { n.NoteError(rediserr.NoAuth) }, serving},
		"it is full":                         {func(n *server) { n.NoteError(rediserr.Reply("OOM")) }, refusing},
	} {
		n := newServer(t.Context(), unstarted(t, Config{Timeout: timeout}).shared, "127.0.0.1:1")
		tt.happen(n)
		if got := n.breaker.state(); got != tt.want {
			t.Errorf("%s: state %d, want %d", name, got, tt.want)
		}
	}
}
