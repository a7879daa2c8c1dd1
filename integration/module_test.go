//go:build cellmodule

package integration

import (
	"os"
	"strconv"
	"strings"
	"testing"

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
	unmoved, moved := dial(t, server.Addr), dial(t, startProxy(t, proxy.Config{Upstream: server.Addr}).addr)
	for i := range 10 {
		[]*wire{unmoved, moved}[i%2].expect("CL.THROTTLE k 9 1 3600", "[0 10 "+strconv.Itoa(9-i)+" ...]")
	}
	for _, w := range []*wire{unmoved, moved} {
		w.expect("CL.THROTTLE k 9 1 3600", "[1 10 0 ...]")
	}

	stock := dial(t, startProxy(t, proxy.Config{Upstream: testredis.StartLocal(t).Addr}).addr)
	for _, command := range []string{"MODULE LIST", "INFO modules", "COMMAND INFO cl.throttle", "COMMAND DOCS cl.throttle",
		"COMMAND GETKEYS cl.throttle k 1 1 1", "COMMAND GETKEYSANDFLAGS cl.throttle k 1 1 1", "COMMAND LIST FILTERBY PATTERN cl.th*"} {
		want := unmoved.do(strings.Fields(command)...)
		moved.expect(command, want)
		stock.expect(command, strings.Replace(want, path, "cellproxy", 1))
	}
	moved.expect("COMMAND COUNT", stock.do("COMMAND", "COUNT"))
	for command, name := range map[string]string{"HELLO": "redis-cell", "INFO": "redis-cell", "COMMAND": "cl.throttle", "COMMAND DOCS": "cl.throttle", "COMMAND LIST": "cl.throttle"} {
		if n := strings.Count(moved.do(strings.Fields(command)...), name); n != 1 {
			t.Errorf("%s has %s %d times", command, name, n)
		}
	}
}
