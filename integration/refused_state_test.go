package integration

import (
	"os"
	"testing"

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
	proxies := map[string]*sidecar{}
	for _, policy := range []string{"error", "allow"} {
		proxies[policy] = startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: policy})
	}
	clients := make([]*wire, len(tests))
	for i, tt := range tests {
		clients[i] = dial(t, proxies[tt.policy].addr)
		if clients[i].send(tt.change); !clients[i].closed() {
			t.Errorf("under %s, %s did not close the client", tt.policy, tt.change)
		}
	}
	server.Restart(t)
	for _, p := range proxies {
		awaitRedisDecides(t, p)
	}
	for i, tt := range tests {
		if replies, err := clients[i].try("INCR astray"); err == nil || os.IsTimeout(err) {
			t.Errorf("under %s, after a refused %s, a write got %q and the client is not closed", tt.policy, tt.change, replies)
		}
	}
	dial(t, server.Addr).expect("GET astray", "nil")
}

func TestASelectWhileRedisIsAwayIsMadeWhenItIsBack(t *testing.T) {
	t.Parallel()
	server, p := startPair(t)
	stopRedis(t, server, p)
	w := dial(t, p.addr)
	w.expect("SELECT 3", "OK")
	server.Restart(t)
	awaitRedisDecides(t, p)
	w.expect("INCR n", "1")
	dial(t, server.Addr).expect("GET n", "nil", "SELECT 3", "OK", "GET n", "1")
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
			p := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: tt.policy})
			awaitRedisDecides(t, p)
			stopRedis(t, server, p)
			w := dial(t, p.addr)
			w.expect(tt.signIn, "-...")
			if got := w.do("CL.THROTTLE", "k", "0", "1", "3600"); !isError(got) {
				t.Errorf("in the outage, a limiter call got %s", got)
			}

			server.Restart(t)
			awaitRedisDecides(t, p)
			// It may be told why it is closed.
			if replies, err := w.try("INCR astray", "INCR astray"); err == nil || os.IsTimeout(err) {
				t.Errorf("once Redis is back, writes got %q and the client is not closed", replies)
			}
			dial(t, server.Addr).expect("GET astray", "nil")
		})
	}
}
