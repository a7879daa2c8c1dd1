package operations

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

func TestAProxyStartsAndWarnsOfSlipsInItsVariables(t *testing.T) {
	t.Parallel()
	cmd := harness.Command(t, "--on-outage", "ALLOW")
	cmd.Env = append(cmd.Environ(), "CELLPROXY_UPSTREAM_URL=redis://:hush@127.0.0.1:1", "CELLPROXY_PASSWORD=hush\n",
		"CELLPROXY_METRICS=127.0.0.1:0\r\n", "CELLPROXY_SERVICE_HOST=127.0.0.1")
	logs := harness.StartProcess(t, cmd).Logs.String()
	for text, want := range map[string]bool{
		"did you mean CELLPROXY_UPSTREAM?": true,
		"CELLPROXY_PASSWORD has a newline": true,
		"CELLPROXY_SERVICE_HOST":           false,
		"hush":                             false,
	} {
		if strings.Contains(logs, text) != want {
			t.Errorf("%q in the log: want %v", text, want)
		}
	}
}
