// Package harness has what the subjects under integration/ share: proxies in the test's
// process or in their own, bare clients for each door, and waits. Package testredis has the servers.
package harness

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Patience bounds every wait for something that should happen at once.
const Patience = 30 * time.Second

// ShortTempDir is t.TempDir for a Unix socket, whose path must be short.
func ShortTempDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "cellproxy")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Logs collects what a proxy writes.
type Logs struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *Logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Eventually waits for a condition, and ends the test if Patience runs out.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// CheckoutRoot is the repository, as seen from a subject's folder.
const CheckoutRoot = "../.."

// NeedProgram finds a program that make test installs.
func NeedProgram(t *testing.T, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	t.Skipf("this test needs %s: install it, as make test does", name)
	return ""
}

func SaveFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

const ExampleRules = "../../examples/rules"

func CountPrefixed(replies []string, prefix string) (n int) {
	for _, reply := range replies {
		if strings.HasPrefix(reply, prefix) {
			n++
		}
	}
	return n
}

// FileHolding writes a file that lasts as long as the test.
func FileHolding(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
