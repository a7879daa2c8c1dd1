package docs

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// This is the exception to "no change to your application", in the README and docs/reference/clients.md.
func TestDocsAScriptMustBeLoadedAgainAfterTheProxyRestarts(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	before := harness.StartProcess(t, harness.Command(t, "--upstream", server.Addr))
	w := harness.Dial(t, before.Address)
	throttling := "EVALSHA " + w.Do("SCRIPT", "LOAD", harness.ThrottlingScript) + " 1 k 3600"
	other := "EVALSHA " + w.Do("SCRIPT", "LOAD", "return 7") + " 0"
	w.Expect(throttling, "[0 5 4 ...]", other, "7")

	if err := before.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	w = harness.Dial(t, harness.StartProcess(t, harness.Command(t, "--upstream", server.Addr)).Address)
	w.Expect(throttling, "-NOSCRIPT ...", other, "7")
	w.Do("SCRIPT", "LOAD", harness.ThrottlingScript)
	w.Expect(throttling, "[0 5 3 ...]")
}
