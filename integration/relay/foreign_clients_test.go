//go:build clients

package relay

import (
	"context"
	"net"
	"os/exec"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

// Each program in testdata/clients looks for the module, throttles alone, in a
// pipeline and in a transaction, makes a mistake and deletes its key. Given a
// script, it loads and calls that too.
func TestClientsInOtherLanguagesWorkWithTheirDefaults(t *testing.T) {
	programs := map[string]string{"client.sh": "sh", "client.py": "/usr/bin/python3", "client.rb": "ruby", "client.php": "php", "client.js": "node"}
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		host, port, _ := net.SplitHostPort(p.Address)
		args := []string{host, port}
		want := "redis-cell\n0 5 4\n0 5 3\n0 5 2\nCell error: Store error: Couldn't parse as integer: x\n1\n"
		if hasLua(t, p) {
			args, want = append(args, harness.ThrottlingScript), want+"0 5 4\n"
		}
		for program, interpreter := range programs {
			t.Run(program, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
				defer cancel()
				var complaints strings.Builder
				cmd := exec.CommandContext(ctx, interpreter, append([]string{"testdata/clients/" + program}, args...)...)
				cmd.Env, cmd.Stderr = append(cmd.Environ(), "NODE_PATH=/usr/share/nodejs"), &complaints
				if got, err := cmd.Output(); err != nil || string(got) != want {
					t.Errorf("%v: %s\ngot:\n%s\nwant:\n%s", err, &complaints, got, want)
				}
			})
		}
	})
}
