package operations

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// holdSocket listens as systemd does: it keeps the socket open, and accepts nothing.
func holdSocket(t *testing.T) (socket *os.File, addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if socket, err = listener.(*net.TCPListener).File(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = socket.Close() })
	return socket, listener.Addr().String()
}

// activated makes cmd inherit sockets, from descriptor 3 on. It goes through a
// shell, because LISTEN_PID must be the process's own id.
func activated(cmd *exec.Cmd, sockets ...*os.File) *exec.Cmd {
	script := fmt.Sprintf(`LISTEN_PID=$$ LISTEN_FDS=%d exec "$0" "$@"`, len(sockets))
	shell := exec.Command("sh", append([]string{"-c", script}, cmd.Args...)...)
	shell.ExtraFiles = sockets
	return shell
}

func requireListensAt(t *testing.T, p *harness.Process, addr string) {
	t.Helper()
	if p.Address != addr {
		t.Fatalf("the proxy listens at %s, and not on the inherited %s", p.Address, addr)
	}
}

func TestARestartOnAnInheritedSocketDropsNoConnection(t *testing.T) {
	server := testredis.Start(t)
	socket, addr := holdSocket(t)
	start := func() *harness.Process {
		p := harness.StartProcess(t, activated(harness.Command(t, "--upstream", server.Addr, "--timeout", "1h", "--shutdown-timeout", "1h"), socket))
		requireListensAt(t, p, addr)
		return p
	}
	p := start()

	var served atomic.Int64
	var clients sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer clients.Wait()
	defer stop()
	for range 4 {
		clients.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
				if err := callOnANewConnection(addr); err != nil {
					t.Error(err)
				}
				served.Add(1)
			}
		})
	}
	awaitCalls := func() {
		goal := served.Load() + 50
		harness.Eventually(t, "clients are served", func() bool { return served.Load() >= goal })
	}
	for range 3 {
		awaitCalls()
		harness.BeginShutdown(t, p)
		harness.RequireCleanExit(t, p)
		p = start()
	}
	awaitCalls()
}

// callOnANewConnection makes one call, as a program with no pool does.
func callOnANewConnection(addr string) error {
	// A proxy that is shutting down waits only 250 ms for a connection's first request.
	const prompt = 150 * time.Millisecond
	began := time.Now()
	w, err := harness.TryDial(addr)
	if err != nil {
		return err
	}
	defer w.Close()
	time.Sleep(2 * time.Millisecond)                                // so that some are accepted before a signal, and ask after it
	_, _ = w.Write(harness.Pipeline("CL.THROTTLE k 999999 1 3600")) // a failure shows in the read
	wasPrompt := time.Since(began) < prompt
	if frame, err := w.Frame(); wasPrompt && !strings.HasPrefix(frame, "*5\r\n:0\r\n") {
		return fmt.Errorf("a call got %q and %v", frame, err) //nolint:errorlint // err may be nil
	}
	return nil
}

func TestAnInheritedSocketNamedMetricsServesTheMetrics(t *testing.T) {
	t.Parallel()
	web, webAddr := holdSocket(t)
	door, addr := holdSocket(t)
	cmd := activated(harness.Command(t), web, door)
	cmd.Env = append(cmd.Environ(), "LISTEN_FDNAMES=metrics:cellproxy.socket")
	requireListensAt(t, harness.StartProcess(t, cmd), addr)
	harness.Dial(t, addr).Expect(harness.HourlyCall("k"), harness.HourlyAllowed)

	client := http.Client{Timeout: harness.Patience}
	res, err := client.Get("http://" + webAddr + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	if body, err := io.ReadAll(res.Body); harness.SumSeries(string(body), "cellproxy_decisions_total") != 1 {
		t.Errorf("the metrics do not show one decision: %.200q, %v", body, err)
	}
}
