package gateways

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"html"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

const (
	sampleLog      = "../../examples/logs/access.log"
	sampleProposed = "../../examples/logs/proposed.yaml"
)

// replayTotals has the fields that replay --json promises.
type replayTotals struct {
	Requests, Denied, Skipped int
	Rules                     []ruleTotals
}

type ruleTotals struct {
	Rule             string
	Requests, Denied int
	KeysDenied       int `json:"keys_denied"`
}

func replayJSON(t *testing.T, input []byte, args ...string) (totals replayTotals) {
	t.Helper()
	var problems strings.Builder
	cmd := harness.Command(t, append([]string{"replay", "--json"}, args...)...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &problems
	out, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(out, &totals)
	}
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", args, err, out, &problems)
	}
	return totals
}

func replayInput(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestReplayGivesTheSameTotalsHoweverALogIsCut(t *testing.T) {
	t.Parallel()
	whole, err := os.ReadFile(sampleLog)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.SplitAfter(string(whole), "\n")
	var older bytes.Buffer
	zip := gzip.NewWriter(&older)
	_, _ = zip.Write([]byte(strings.Join(lines[:300], "")))
	_ = zip.Close()
	var servers [2]string
	for i, line := range lines {
		servers[i%2] += line
	}
	// These were counted apart from the product, by address and minute.
	want := []ruleTotals{{"ip:minute", 1068, 94, 2}, {"ip:hour", 1068, 43, 1}, {"path_/login.ip", 175, 86, 3}}
	for name, logs := range map[string][]string{
		"one file":       {sampleLog},
		"standard input": {},
		"a dash":         {"-"},
		"rotated":        {replayInput(t, "log", strings.Join(lines[300:], "")), replayInput(t, "log.1", ""), replayInput(t, "log.2.gz", older.String())},
		"two servers":    {replayInput(t, "a", servers[0]), replayInput(t, "b", servers[1])},
	} {
		got := replayJSON(t, whole, append([]string{"--rules", sampleProposed}, logs...)...)
		if got.Requests != 1068 || got.Denied != 180 || !slices.Equal(got.Rules, want) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestReplayErrorsNameTheWayOut(t *testing.T) {
	t.Parallel()
	const row = "time,user\n1738108800,ada\n"
	log := replayInput(t, "log.csv", row)
	for want, args := range map[string][]string{
		"choose one of api, login with --domain": {"--rules", "../../examples/rules", log},
		`no domain "Site": choose one of site`:   {"--rules", sampleProposed, "--domain", "Site", log},
		`--against have no domain "site"`:        {"--rules", sampleProposed, "--against", "../../examples/rules", log},
		"could be read:":                         {"--rules", sampleProposed, sampleProposed},
		"the log is empty":                       {"--rules", sampleProposed, replayInput(t, "empty", "")},
		"The log's columns are time, user":       {"--rules", sampleProposed, log},
		"--pattern has no named group":           {"--rules", sampleProposed, "--pattern", `(\S+)`, log},
		"--pattern: error parsing":               {"--rules", sampleProposed, "--pattern", `(?<time>`, log},
		`--trusted-proxies has "balancer"`:       {"--rules", sampleProposed, "--trusted-proxies", "balancer", log},
		"is a folder":                            {"--rules", sampleProposed, t.TempDir()},
		"no such file":                           {"--rules", sampleProposed, log + ".1"},
		"would count twice":                      {"--rules", sampleProposed, log, log},
		"there is no folder":                     {"--rules", sampleProposed, "--html", filepath.Join(log, "a.html"), log},
		"--html would replace":                   {"--rules", sampleProposed, "--html", log, sampleLog},
	} {
		if status, out := harness.RunToEnd(t, nil, append([]string{"replay"}, args...)...); status != 1 || !strings.Contains(out, want) {
			t.Errorf("%v: status %d and %q, want %q", args, status, out, want)
		}
	}
	if kept, _ := os.ReadFile(log); string(kept) != row {
		t.Errorf("the log is now %q", kept)
	}
}

func TestReplayTakesAPatternColumnsAndTrustedProxies(t *testing.T) {
	t.Parallel()
	const log = "1738108800 10.0.0.1 for 192.0.2.1 /login\n1738108801 10.0.0.1 for 192.0.2.2 /login\n"
	got := replayJSON(t, []byte(strings.Repeat(log, 6)), "--rules", sampleProposed, "--trusted-proxies", "10.0.0.0/8, ::1",
		"--pattern", `^(?<at>\d{1,10}) (?<peer>\S+) for (?<x_forwarded_for>\S+) (?<path>\S+)`, "--column", "time=at", "--column", "ip=peer")
	if got.Requests != 12 || got.Denied != 2 {
		t.Errorf("got %+v", got)
	}
}

func TestReplaysJSONHasNoHiddenCharacter(t *testing.T) {
	t.Parallel()
	const column = "a\u009b2J\u202e"
	log := replayInput(t, "log.csv", "time,"+column+"\n1738108800,192.0.2.1\n")
	status, out := harness.RunToEnd(t, nil, "replay", "--json", "--rules", sampleProposed, "--column", "ip="+column, log)
	if status != 0 || !strings.Contains(out, `"a\u009b2J\u202e"`) {
		t.Errorf("status %d and %q", status, out)
	}
}

// domInChromium returns a page as it stands after any scripts in it have run.
func domInChromium(t *testing.T, path string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	// Chromium has no sandbox for root, whom tests in containers run as. It is given no name to look up.
	cmd := exec.CommandContext(ctx, "chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage",
		"--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND", "--dump-dom", "file://"+path)
	if required, _ := strconv.ParseBool(os.Getenv("CELLPROXY_TEST_REQUIRE")); cmd.Err != nil && !required {
		t.Skip("install chromium:", cmd.Err)
	}
	var problems strings.Builder
	cmd.Stderr, cmd.WaitDelay = &problems, 10*time.Second
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &problems)
	}
	return string(dom)
}

func TestReplaysPageKeepsMarkupAsTextInChromium(t *testing.T) {
	t.Parallel()
	const markup = `</code></table><script>document.title='run'</script><img/src=x/onerror=document.title='run'>&lt;`
	rules := func(count string) string {
		return replayInput(t, "rules.yaml", "domain: <i>site\ndescriptors: [{key: <u>user, rate_limit: {unit: minute, requests_per_unit: "+count+"}}]")
	}
	log := replayInput(t, "<s>log", "time,<u>user\n<marquee>,ada\n1738108800,ada\n"+strings.Repeat("1738108802,"+markup+"\n", 7))
	page := filepath.Join(t.TempDir(), "report.html")
	replayJSON(t, nil, "--rules", rules("3"), "--against", rules("5"), "--html", page, log)

	dom := domInChromium(t, page)
	for _, tag := range []string{"<script", "<img", "<link", "<marquee", "<i>", "<u>", "<s>", "url("} {
		if strings.Contains(dom, tag) {
			t.Errorf("the page has %s", tag)
		}
	}
	text := html.UnescapeString(dom)
	if n := strings.Count(text, "<code><u>user="+markup+"</code>"); n != 2 {
		t.Errorf("the key is shown %d times, and not as most denied and as newly denied", n)
	}
	for _, want := range []string{
		"<title>Replay of <i>site</title>", `<s>log:2: "<marquee>" is not a time`,
		`title="2025-01-29 00:00:02: 3 allowed, 4 denied"`, "Newly denied: 2 requests from 1 key",
		"<em>limit 3</em>", "<b>1</b> is enough for half the keys", "<b>7</b> for all",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %s", want)
		}
	}
	if t.Failed() {
		t.Log(dom)
	}
}
