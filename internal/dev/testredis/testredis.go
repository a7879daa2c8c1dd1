// Package testredis starts real Redis servers for tests: in a container where a Docker engine
// runs, and as local processes elsewhere. docs/testing.md lists the variables that steer it.
package testredis

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"
)

const (
	envImage   = "CELLPROXY_TEST_IMAGE"
	envServer  = "CELLPROXY_TEST_SERVER"
	envRequire = "CELLPROXY_TEST_REQUIRE"
)

// patience bounds every wait. It is long because only a broken test reaches it.
const patience = time.Minute

var errNoRedis = errors.New("no Redis to test on: start a Docker engine, or install redis-server")

// Main runs a package's tests and then stops every server:
//
//	func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
//
// Nothing starts until a test asks for a server; one line on standard error then says which kind it is.
func Main(m *testing.M) int {
	code := m.Run()
	opened.Lock()
	defer opened.Unlock()
	for _, h := range opened.hosts {
		if err := h.close(); err != nil {
			fmt.Fprintln(os.Stderr, "testredis:", err)
			code = max(code, 1)
		}
	}
	return code
}

var opened struct {
	sync.Mutex
	hosts []*host
}

var (
	defaultHost = shared(chooseHost)
	localHost   = shared(openLocal)
)

// shared opens a host at most once for the whole test binary, and says what came of it.
func shared(open func() (*host, error)) func() (*host, error) {
	return sync.OnceValues(func() (*host, error) {
		h, err := open()
		if err != nil {
			fmt.Fprintln(os.Stderr, "testredis:", err)
			return nil, err
		}
		fmt.Fprintf(os.Stderr, "testredis: %s %s, %s\n", h.product, h.release, h.place)
		opened.Lock()
		defer opened.Unlock()
		opened.hosts = append(opened.hosts, h)
		return h, nil
	})
}

func chooseHost() (*host, error) {
	switch kind := os.Getenv(envServer); {
	case kind == "local":
		return openLocal()
	case kind != "" && kind != "container":
		return nil, fmt.Errorf("%s is %q: use container or local", envServer, kind)
	case kind == "container" || os.Getenv(envImage) != "":
		return openContainer()
	}
	h, noContainer := openContainer()
	if noContainer == nil {
		return h, nil
	}
	h, err := openLocal()
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", err, noContainer)
	}
	h.place += fmt.Sprintf(" (%v)", noContainer)
	return h, nil
}

// need returns the host, or ends the test: with a skip only under -short, or if there is no Redis and none is required.
func need(t testing.TB, open func() (*host, error)) *host {
	t.Helper()
	if testing.Short() {
		t.Skip("testredis: -short starts no server")
	}
	h, err := open()
	required, _ := strconv.ParseBool(os.Getenv(envRequire))
	if errors.Is(err, errNoRedis) && !required {
		t.Skip("testredis:", err)
	}
	must(t, err)
	return h
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal("testredis:", err)
	}
}

// await polls until check returns nil, and gives its last error when patience runs out.
func await(check func() error) error {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(pause+time.Millisecond, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %v: %w", patience, err)
		}
		time.Sleep(pause)
	}
}
