package relay

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// A client that pipelines does not wait to hear whether its SELECT was made. If
// the connection lived on, what follows would run in the wrong state.
func TestAStateChangeThatCannotBeMadeClosesTheClient(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	server.Kill(t)
	tests := []struct{ policy, change string }{
		{"error", "CLIENT REPLY OFF"},
		{"error", "WATCH k"},
		{"allow", "WATCH k"},
		{"allow", "CLIENT REPLY OFF"},
		{"allow", "MONITOR"},
		{"allow", "READONLY"},
	}
	proxies := map[string]*harness.Sidecar{}
	for _, policy := range []string{"error", "allow"} {
		proxies[policy] = harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
	}
	clients := make([]*harness.Wire, len(tests))
	for i, tt := range tests {
		clients[i] = harness.Dial(t, proxies[tt.policy].Address)
		if clients[i].Send(tt.change); !clients[i].Closed() {
			t.Errorf("under %s, %s did not close the client", tt.policy, tt.change)
		}
	}
	server.Restart(t)
	for _, p := range proxies {
		harness.AwaitRedisDecides(t, p)
	}
	for i, tt := range tests {
		if replies, err := clients[i].Try("INCR astray"); err == nil || os.IsTimeout(err) {
			t.Errorf("under %s, after a refused %s, a write got %q and the client is not closed", tt.policy, tt.change, replies)
		}
	}
	harness.Dial(t, server.Addr).Expect("GET astray", "nil")
}

func TestASelectWhileRedisIsAwayIsMadeWhenItIsBack(t *testing.T) {
	t.Parallel()
	server, p := harness.StartPair(t)
	harness.StopRedis(t, server, p)
	w := harness.Dial(t, p.Address)
	w.Expect("SELECT 3", "OK")
	server.Restart(t)
	harness.AwaitRedisDecides(t, p)
	w.Expect("INCR n", "1")
	harness.Dial(t, server.Addr).Expect("GET n", "nil", "SELECT 3", "OK", "GET n", "1")
}

func TestAClientWhoseSignInWasRefusedDoesNotGoOnAsDefault(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ policy, signIn string }{
		{"error", "AUTH ann pw"},
		{"allow", "AUTH ann pw"},
		{"allow", "HELLO 2 AUTH ann pw"},
	} {
		t.Run(tt.signIn+" under "+tt.policy, func(t *testing.T) {
			server := testredis.Start(t, "--user", "ann", "on", ">pw", "~ann:*", "+@all")
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: tt.policy})
			harness.AwaitRedisDecides(t, p)
			harness.StopRedis(t, server, p)
			w := harness.Dial(t, p.Address)
			w.Expect(tt.signIn, "-...")
			if got := w.Do("CL.THROTTLE", "k", "0", "1", "3600"); !harness.IsError(got) {
				t.Errorf("in the outage, a limiter call got %s", got)
			}

			server.Restart(t)
			harness.AwaitRedisDecides(t, p)
			// It may be told why it is closed.
			if replies, err := w.Try("INCR astray", "INCR astray"); err == nil || os.IsTimeout(err) {
				t.Errorf("once Redis is back, writes got %q and the client is not closed", replies)
			}
			harness.Dial(t, server.Addr).Expect("GET astray", "nil")
		})
	}
}
