package limiters

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// writeRule puts a file with one rule in place by a rename, so that no reader sees half of it.
func writeRule(t *testing.T, path, unit string, count int) {
	t.Helper()
	const format = "domain: d\ndescriptors:\n  - key: k\n    rate_limit:\n      unit: %s\n      requests_per_unit: %d\n"
	draft := filepath.Join(t.TempDir(), "draft")
	for _, err := range []error{
		os.MkdirAll(filepath.Dir(path), 0o755),
		os.WriteFile(draft, fmt.Appendf(nil, format, unit, count), 0o644),
		os.Rename(draft, path),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// mountRule updates a folder as the kubelet updates a ConfigMap's.
func mountRule(t *testing.T, path, unit string, count int) {
	t.Helper()
	dir, name := filepath.Split(path)
	version := fmt.Sprint("..", unit, count)
	writeRule(t, filepath.Join(dir, version, name), unit, count)
	for _, err := range []error{
		os.Symlink(version, filepath.Join(dir, "..data_tmp")),
		os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")),
		os.Symlink(filepath.Join("..data", name), path),
	} {
		if err != nil && !os.IsExist(err) {
			t.Fatal(err)
		}
	}
}

func TestChangedRulesLoadAndBadOnesDoNot(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		write   func(t *testing.T, path, unit string, count int)
		onRedis bool
	}{
		"an edit, embedded":          {writeRule, false},
		"a ConfigMap swap, on Redis": {mountRule, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := proxy.Config{Rules: t.TempDir()}
			if c.onRedis {
				config.Upstream = testredis.Start(t).Addr
			}
			path := filepath.Join(config.Rules, "d.yaml")
			c.write(t, path, "day", 1)
			p := harness.StartProxy(t, config)
			reloads := func(result string) float64 { return p.Metric("cellproxy_rule_reloads_total", `result="`+result+`"`) }
			w := harness.Dial(t, p.Address)
			w.Expect("CL.CHECK d k=v AT 0", "[0 1 0 ...]")

			c.write(t, path, "dya", 9)
			harness.Eventually(t, "the bad file is counted", func() bool { return reloads("error") == 1 })
			w.Expect("CL.CHECK d k=v AT 0", "[1 1 0 ...]")
			if !strings.Contains(p.Logs.String(), "d.yaml:5: unknown unit") {
				t.Error("the log does not say where the error is")
			}

			c.write(t, path, "day", 3)
			harness.Eventually(t, "the good file is counted", func() bool { return reloads("ok") == 1 })
			w.Expect("CL.CHECK d k=v AT 0", "[0 3 1 ...]") // the first call still counts
		})
	}
}

func TestSIGHUPReloadsRules(t *testing.T) {
	path := filepath.Join(t.TempDir(), "d.yaml")
	writeRule(t, path, "day", 1)
	p := harness.StartProcess(t, harness.Command(t, "--rules", path))
	hangUp := func(message string) {
		t.Helper()
		before := strings.Count(p.Logs.String(), message)
		if err := p.Process.Signal(syscall.SIGHUP); err != nil {
			t.Fatal(err)
		}
		harness.Eventually(t, "the log says "+message, func() bool { return strings.Count(p.Logs.String(), message) > before })
	}
	w := harness.Dial(t, p.Address)
	hangUp("rules reloaded") // with no change, only the signal can have caused this

	writeRule(t, path, "day", 2)
	hangUp("rules reloaded")
	w.Expect("CL.CHECK d k=v AT 0", "[0 2 1 ...]")

	writeRule(t, path, "dya", 9)
	hangUp("rules not reloaded")
	w.Expect("CL.CHECK d k=v AT 0", "[0 2 0 ...]")
}

func TestTheCommandReportsOnRules(t *testing.T) {
	bad := filepath.Join(t.TempDir(), "d.yaml")
	writeRule(t, bad, "dya", 1)
	aliases := harness.SaveFile(t, filepath.Join(t.TempDir(), "d.yaml"),
		"{domain: d, descriptors: [{key: k, metadata: {a: &a "+strings.Repeat("x", 250_000)+", b: ["+strings.Repeat("*a,", 3000)+"]}}]}")
	for name, c := range map[string]struct {
		args   []string
		status int
		output string
	}{
		"good rules pass":           {[]string{"check", harness.ExampleRules}, 0, "ok: domains 2, rules 8\n"},
		"one bad file fails all":    {[]string{"check", harness.ExampleRules, bad}, 1, bad + `:5: unknown unit "dya": use second, ...`},
		"a gateway's fields count":  {[]string{"check", aliases}, 1, "...:1: metadata expands to over 1 MiB..."},
		"a missing file fails":      {[]string{"check", bad + ".gone"}, 1, bad + ".gone: ..."},
		"no path is a usage error":  {[]string{"check"}, 2, "...<path>..."},
		"bad rules stop the server": {[]string{"--listen", "127.0.0.1:0", "--rules", bad}, 1, "..." + bad + ":5: unknown unit..."},
	} {
		cmd := harness.Command(t, c.args...)
		output, _ := cmd.CombinedOutput()
		if status := cmd.ProcessState.ExitCode(); status != c.status || !harness.Matches(string(output), c.output) {
			t.Errorf("%s: status %d, %s\nwant status %d, %s", name, status, output, c.status, c.output)
		}
	}
}

func TestCheckWithNoRulesIsAnError(t *testing.T) {
	harness.OnBothStores(t, proxy.Config{}, func(t *testing.T, p *harness.Sidecar) {
		for _, deliver := range harness.Deliveries {
			deliver(harness.Dial(t, p.Address), "CL.CHECK login user=ada", "-ERR ...--rules")
		}
	})
}

func TestProxiesWithDifferentPeriodsShareACount(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	for _, algorithm := range []string{"fixed", "sliding", "counters", "log", "calendar"} {
		var addrs []string
		for _, period := range []string{"36500d", "30000d"} { // neither ends during a test
			path := filepath.Join(t.TempDir(), "d.yaml")
			const format = "{domain: d, descriptors: [{key: k, rate_limit: {algorithm: %s, period: %s, requests_per_unit: 5}}]}"
			if err := os.WriteFile(path, fmt.Appendf(nil, format, algorithm, period), 0o600); err != nil {
				t.Fatal(err)
			}
			addrs = append(addrs, harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: path}).Address)
		}
		for way, deliver := range harness.Deliveries {
			for turn := range 8 {
				want := "[1 5 0 ...]"
				if turn < 5 {
					want = fmt.Sprintf("[0 5 %d ...]", 4-turn)
				}
				deliver(harness.Dial(t, addrs[turn%2]), "CL.CHECK d k="+strings.ReplaceAll(fmt.Sprint(way), " ", "-"), want)
			}
		}
	}
}

func TestLongValuesDoNotFillTheStore(t *testing.T) {
	t.Parallel()
	const rules = "domain: d\nsources: {account: header X-Account}\ndescriptors: [{key: account, rate_limit: {algorithm: log, unit: day, requests_per_unit: 1}}]\n"
	p := harness.StartProxy(t, harness.WithGateways(t, rules, proxy.Config{MaxKeys: 5000}))
	ask := func(account string) string {
		return harness.Fetch(t, http.MethodGet, "http://"+p.HTTPAddr().String()+"/auth/d", "", "X-Account", account).Limit()
	}
	long := strings.Repeat(":", 8000)
	for i := range 100 {
		if got := ask(fmt.Sprint(long, i)); got != "200 0/1" {
			t.Fatalf("account %d: %s", i, got)
		}
	}
	if got := ask(long + "0"); got != "429 0/1" {
		t.Errorf("the first account again: %s", got)
	}
	key := fmt.Sprintf("cl:log:d:account=~%x", sha256.Sum256([]byte(long+"0")))
	harness.Dial(t, p.Address).Expect(
		"CL.TOP", "[["+key+" 1]]",
		"CL.EXPLAIN d account="+long+"0", "[[... key "+key+" ... remaining 0 ...]]",
		"CL.RESET d account="+long+"0", "1",
		"CL.CHECK d account="+long+"0", "[0 1 0 ...]",
	)
}
