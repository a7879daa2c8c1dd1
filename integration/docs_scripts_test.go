package integration

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// This is the exception to "no change to your application", in the README and docs/clients.md.
func TestDocsAScriptMustBeLoadedAgainAfterTheProxyRestarts(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	before := startProcess(t, command(t, "--upstream", server.Addr))
	w := dial(t, before.addr)
	throttling := "EVALSHA " + w.do("SCRIPT", "LOAD", throttlingScript) + " 1 k 3600"
	other := "EVALSHA " + w.do("SCRIPT", "LOAD", "return 7") + " 0"
	w.expect(throttling, "[0 5 4 ...]", other, "7")

	if err := before.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	w = dial(t, startProcess(t, command(t, "--upstream", server.Addr)).addr)
	w.expect(throttling, "-NOSCRIPT ...", other, "7")
	w.do("SCRIPT", "LOAD", throttlingScript)
	w.expect(throttling, "[0 5 3 ...]")
}
