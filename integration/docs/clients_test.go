//go:build clients

package docs

import (
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

// The programs in docs/guides/clients.md are run from the page's own text. Debian has no Redis
// client for Java, so that one runs only if JEDIS_CLASSPATH names Jedis and what it needs.
func TestClientsInTheDocsAreAllowedAndThenDenied(t *testing.T) {
	type language struct{ fence, file, interpreter string }
	languages := []language{{"python", "throttle.py", "/usr/bin/python3"}, {"js", "throttle.js", "node"}}
	jedis := os.Getenv("JEDIS_CLASSPATH")
	if jedis != "" {
		languages = append(languages, language{"java", "Throttle.java", "java"})
	}
	programs := map[string]string{}
	for _, block := range readDocs(t)["docs/guides/clients.md"].blocks {
		programs[block.info] = block.text
	}

	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		_, port, _ := net.SplitHostPort(p.Address)
		for _, l := range languages {
			t.Run(l.fence, func(t *testing.T) {
				path := filepath.Join(t.TempDir(), l.file)
				if err := os.WriteFile(path, []byte(strings.ReplaceAll(programs[l.fence], docProxyPort, port)), 0o600); err != nil {
					t.Fatal(err)
				}
				prints := func(want string) {
					t.Helper()
					ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
					defer cancel()
					var complaints strings.Builder
					cmd := exec.CommandContext(ctx, l.interpreter, path)
					cmd.Env, cmd.Stderr = append(cmd.Environ(), "NODE_PATH=/usr/share/nodejs", "CLASSPATH="+jedis), &complaints
					if got, err := cmd.Output(); err != nil || !harness.Matches(string(got), want+"\n") {
						t.Errorf("%v: %s\n got %q\nwant %q", err, &complaints, got, want)
					}
				}
				w := harness.Dial(t, p.Address)
				w.Expect("DEL user123", "...")
				prints("allowed, 15 left")
				// The debt is far longer than a program takes to start.
				w.Expect("CL.LIMIT user123 30 60 COST 1000 FORCE", "[1 ...]")
				prints("denied, retry in 1... s")
			})
		}
	})
}
