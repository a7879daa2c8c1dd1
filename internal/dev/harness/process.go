package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// binary builds the cellproxy command, once. Every subject's tests use the same file,
// so that all but the first find it up to date, and need not link it again.
var binary = sync.OnceValues(func() (string, error) {
	path, err := filepath.Abs(filepath.Join(CheckoutRoot, "bin", "cellproxy-under-test"))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return "", err
	}
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	if out, err := exec.Command("go", "build", "-o", path, CheckoutRoot+"/cmd/cellproxy").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return path, nil
})

// Command prepares a run of the cellproxy command.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	path, err := binary()
	if err != nil {
		t.Fatal(err)
	}
	return exec.Command(path, args...)
}

// A Process is a proxy in a process of its own.
type Process struct {
	*exec.Cmd
	Address string
	Logs    *Logs
}

// Listening finds the address in the line that a proxy logs when it is ready.
var Listening = regexp.MustCompile(`is listening"[ ,]"?addr"?[=:]"?([^\s"]+)`)

// StartProcess runs cmd on a free loopback port, and returns when it listens.
func StartProcess(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Cmd: cmd, Logs: new(Logs)}
	cmd.Env, cmd.Stderr = append(cmd.Environ(), "CELLPROXY_LISTEN=127.0.0.1:0"), p.Logs
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the proxy's log:\n%s", p.Logs)
		}
	})
	Eventually(t, "the proxy listens", func() bool { return Listening.MatchString(p.Logs.String()) })
	p.Address = Listening.FindStringSubmatch(p.Logs.String())[1]
	return p
}

// RunToEnd runs the command, and returns its exit status and all that it printed.
func RunToEnd(t *testing.T, env []string, args ...string) (int, string) {
	t.Helper()
	var out bytes.Buffer
	cmd := Command(t, args...)
	cmd.Env = append(append(cmd.Environ(), "CELLPROXY_LISTEN=127.0.0.1:0"), env...)
	cmd.Stdout, cmd.Stderr = &out, &out
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	return ExitStatus(t, cmd), out.String()
}

// ExitStatus is -1 for a process that had to be killed.
func ExitStatus(t *testing.T, cmd *exec.Cmd) int {
	t.Helper()
	defer time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() }).Stop()
	if err := cmd.Wait(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatal(err)
	}
	return cmd.ProcessState.ExitCode()
}

func SignalProcess(t *testing.T, p *Process, signal syscall.Signal) {
	t.Helper()
	if err := p.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
}

var servingMetrics = regexp.MustCompile(`metrics and health"[ ,]"?addr"?[=:]"?([^\s"]+)`)

func MetricsAddr(t *testing.T, p *Process) string {
	t.Helper()
	Eventually(t, "metrics are served", func() bool { return servingMetrics.MatchString(p.Logs.String()) })
	return servingMetrics.FindStringSubmatch(p.Logs.String())[1]
}

func ScrapeProcess(t *testing.T, p *Process) string {
	t.Helper()
	res, err := http.Get("http://" + MetricsAddr(t, p) + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

// BeginShutdown returns when the proxy has taken the signal.
func BeginShutdown(t *testing.T, p *Process) {
	t.Helper()
	SignalProcess(t, p, syscall.SIGTERM)
	Eventually(t, "the proxy is shutting down", func() bool { return strings.Contains(p.Logs.String(), "shutting down") })
}

func RequireCleanExit(t *testing.T, p *Process) {
	t.Helper()
	if status := ExitStatus(t, p.Cmd); status != 0 {
		t.Fatalf("the proxy's exit status is %d", status)
	}
}
