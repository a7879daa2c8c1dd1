package operations

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const monitoringDir = harness.CheckoutRoot + "/deploy/monitoring"

// A prometheus is a real server, at its base URL.
type prometheus string

var prometheusListens = regexp.MustCompile(`msg="Listening on" .*address=(\S+)`)

// startPrometheus scrapes two targets, and evaluates the shipped alerts, ten times a second.
func startPrometheus(t *testing.T, first, second string) prometheus {
	alerts, err := filepath.Abs(monitoringDir + "/alerts.yaml")
	if err != nil {
		t.Fatal(err)
	}
	dir, log := t.TempDir(), new(harness.Logs)
	config := fmt.Sprintf(`
# A scrape is given no longer than the interval, and a busy machine needs that much.
global: {scrape_interval: 2s, evaluation_interval: 100ms}
rule_files: [%q]
scrape_configs: [{job_name: cellproxy, static_configs: [{targets: [%q, %q]}]}]
`, alerts, first, second)
	if err := os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(config), 0o644); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command("prometheus", "--config.file=config.yaml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	cmd.Dir, cmd.Stderr = dir, log
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("Prometheus's log:\n%s", log)
		}
	})
	harness.Eventually(t, "Prometheus is ready", func() bool {
		return prometheusListens.MatchString(log.String()) && strings.Contains(log.String(), "Server is ready")
	})
	return prometheus("http://" + prometheusListens.FindStringSubmatch(log.String())[1])
}

// readAPI returns the data of one of the routes under /api/v1.
func readAPI[Data any](t *testing.T, p prometheus, route string) Data {
	t.Helper()
	res, err := (&http.Client{Timeout: harness.Patience}).Get(string(p) + "/api/v1/" + route)
	if err != nil {
		t.Fatal(err)
	}
	defer res.Body.Close()
	var reply struct {
		Error string
		Data  Data
	}
	if err := json.NewDecoder(res.Body).Decode(&reply); err != nil || reply.Error != "" {
		t.Fatalf("%s: %v %s", route, err, reply.Error)
	}
	return reply.Data
}

// hasData reports whether a query gives a number.
func (p prometheus) hasData(t *testing.T, query string) bool {
	t.Helper()
	type sample struct{ Value [2]json.RawMessage }
	data := readAPI[struct{ Result []sample }](t, p, "query?query="+url.QueryEscape(query))
	return slices.ContainsFunc(data.Result, func(s sample) bool { return string(s.Value[1]) != `"NaN"` })
}

// allDown is the one alert that is about no proxy in particular.
const allDown = "CellproxyDown"

// alerts returns the names of those whose conditions hold, and of the others.
func (p prometheus) alerts(t *testing.T) (raised, quiet []string) {
	t.Helper()
	type rule struct {
		Name, LastError string
		Alerts          []struct{ Annotations struct{ Summary string } }
	}
	for _, group := range readAPI[struct{ Groups []struct{ Rules []rule } }](t, p, "rules").Groups {
		for _, r := range group.Rules {
			switch {
			case r.LastError != "":
				t.Fatalf("%s: %s", r.Name, r.LastError)
			case len(r.Alerts) == 0:
				quiet = append(quiet, r.Name)
			case r.Name != allDown && !strings.Contains(r.Alerts[0].Annotations.Summary, "127.0.0.1:"):
				t.Fatalf("%s does not name its proxy: %s", r.Name, r.Alerts[0].Annotations.Summary)
			default:
				raised = append(raised, r.Name)
			}
		}
	}
	return raised, quiet
}

// dashboardQueries fills in the variables as Grafana would.
func dashboardQueries(t *testing.T) (queries []string) {
	text, err := os.ReadFile(monitoringDir + "/dashboard.json")
	if err != nil {
		t.Fatal(err)
	}
	var dashboard struct {
		Panels []struct {
			Type, Title string
			Targets     []struct{ Expr string }
		}
	}
	if err := json.Unmarshal(text, &dashboard); err != nil || len(dashboard.Panels) == 0 {
		t.Fatalf("the dashboard has no panels: %v", err)
	}
	variables := strings.NewReplacer("$instance", ".+", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		if panel.Type != "row" && len(panel.Targets) == 0 {
			t.Errorf("the panel %q has no query", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	return queries
}

func TestTheDashboardAndAlertsWorkOnPrometheus(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "prometheus")
	server, rules := testredis.Start(t), onCallRules(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: rules, OnOutage: "allow", Timeout: 300 * time.Millisecond, MaxClients: 1})
	web := httptest.NewServer(p.Handler())
	defer web.Close()
	disk := t.TempDir()
	embedded := httptest.NewServer(harness.StartProxy(t, proxy.Config{Snapshot: disk + "/limits", SnapshotInterval: 100 * time.Millisecond}).Handler())
	defer embedded.Close()
	prom := startPrometheus(t, web.Listener.Addr().String(), embedded.Listener.Addr().String())
	harness.Eventually(t, "the proxy has been scraped a few times", func() bool { return prom.hasData(t, "min(count_over_time(cellproxy_clients[1m])) > 1") })
	// A busy machine can make Redis seem away, but none of the others.
	raised, _ := prom.alerts(t)
	if raised = slices.DeleteFunc(raised, func(name string) bool { return name == "CellproxyRedisOutage" }); len(raised) > 0 {
		t.Errorf("an idle proxy raises %v", raised)
	}

	w := harness.Dial(t, p.Address)
	harness.Eventually(t, "Redis decides", func() bool {
		// With so short a timeout, a busy machine can fail any call that needs Redis.
		w.Expect("CL.CHECK d blocked=1", "...", "CL.CHECK d trial=1 COST 2", "...", "CL.CHECK d no=1", checkAllowed, "CL.CHECK d", "-ERR ...")
		counted := func(outcome string) bool {
			return p.Metric("cellproxy_rule_decisions_total", `outcome="`+outcome+`"`) > 0
		}
		return p.Metric("cellproxy_batch_size_count") > 0 && counted("denied") && counted("shadow_denied")
	})
	good, err := os.ReadFile(rules)
	if err != nil {
		t.Fatal(err)
	}
	reload := func(text []byte) {
		if err := os.WriteFile(rules, text, 0o644); err != nil {
			t.Fatal(err)
		}
		p.ReloadRules()
	}
	reload([]byte("domain: [\n"))
	harness.Dial(t, p.Address).Expect("PING", "-ERR max number of clients...")
	if err := os.Rename(disk, disk+"-gone"); err != nil {
		t.Fatal(err)
	}
	server.Freeze(t)
	defer server.Thaw(t)
	harness.Eventually(t, "the breaker opens", func() bool {
		w.Expect("CL.CHECK d user=a", "...", "CL.CHECK d", "-ERR ...")
		return p.Metric("cellproxy_breaker_state") == 2 && p.Metric("cellproxy_decisions_total", `source="fallback"`) > 0
	})

	for _, query := range dashboardQueries(t) {
		harness.Eventually(t, "there is data for "+query, func() bool { return prom.hasData(t, query) })
	}
	var quiet []string
	defer func() { t.Logf("the alerts that were last quiet: %v", quiet) }()
	harness.Eventually(t, "every alert about a proxy is raised", func() bool {
		raised, quiet = prom.alerts(t)
		return slices.Equal(quiet, []string{allDown})
	})
	reload(good)
	harness.Eventually(t, "good rules end their alert", func() bool {
		_, quiet = prom.alerts(t)
		return slices.Contains(quiet, "CellproxyRulesNotReloaded")
	})

	web.Close()
	harness.Eventually(t, "one proxy is seen to be down, which is not all", func() bool {
		_, quiet = prom.alerts(t)
		return prom.hasData(t, "count(cellproxy_clients) == 1") && slices.Contains(quiet, allDown)
	})
	embedded.Close()
	harness.Eventually(t, "an alert says that all are down", func() bool {
		raised, quiet = prom.alerts(t)
		return slices.Contains(raised, allDown)
	})
}
