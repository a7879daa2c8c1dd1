//go:build cellmodule

package limiters

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// cellModule is the path of redis-cell's library, for a local redis-server 7 or later.
func cellModule(t *testing.T) string {
	path := os.Getenv("CELL_MODULE")
	if path == "" {
		t.Fatal("set CELL_MODULE to the path of libredis_cell.so")
	}
	return path
}

func TestTheProxySharesKeysWithTheRealModuleAndLooksLikeIt(t *testing.T) {
	path := cellModule(t)
	server := testredis.StartLocal(t, "--loadmodule", path)
	unmoved, moved := harness.Dial(t, server.Addr), harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: server.Addr}).Address)
	for i := range 10 {
		[]*harness.Wire{unmoved, moved}[i%2].Expect("CL.THROTTLE k 9 1 3600", "[0 10 "+strconv.Itoa(9-i)+" ...]")
	}
	for _, w := range []*harness.Wire{unmoved, moved} {
		w.Expect("CL.THROTTLE k 9 1 3600", "[1 10 0 ...]")
	}

	stock := harness.Dial(t, harness.StartProxy(t, proxy.Config{Upstream: testredis.StartLocal(t).Addr}).Address)
	for _, command := range []string{"MODULE LIST", "INFO modules", "COMMAND INFO cl.throttle", "COMMAND DOCS cl.throttle",
		"COMMAND GETKEYS cl.throttle k 1 1 1", "COMMAND GETKEYSANDFLAGS cl.throttle k 1 1 1", "COMMAND LIST FILTERBY PATTERN cl.th*"} {
		want := unmoved.Do(strings.Fields(command)...)
		moved.Expect(command, want)
		stock.Expect(command, strings.Replace(want, path, "cellproxy", 1))
	}
	moved.Expect("COMMAND COUNT", stock.Do("COMMAND", "COUNT"))
	for command, name := range map[string]string{"HELLO": "redis-cell", "INFO": "redis-cell", "COMMAND": "cl.throttle", "COMMAND DOCS": "cl.throttle", "COMMAND LIST": "cl.throttle"} {
		if n := strings.Count(moved.Do(strings.Fields(command)...), name); n != 1 {
			t.Errorf("%s has %s %d times", command, name, n)
		}
	}
}
