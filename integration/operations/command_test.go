package operations

import (
	"bytes"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestCommandsThatPrintAndExit(t *testing.T) {
	t.Parallel()
	good, bad := harness.FileHolding(t, "good.yaml", harness.OneRule), harness.FileHolding(t, "bad.yaml", strings.Replace(harness.OneRule, "hour", "minuet", 1))
	for _, tt := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"--version"}, 0, "cellproxy ...\n"},
		{[]string{"--help"}, 0, "Usage: ...check...script...load...health...--upstream=URL...CELLPROXY_ON_OUTAGE..."},
		{[]string{"load", "--help"}, 0, "Usage: cellproxy load ...--library..."},
		{[]string{"check", good}, 0, "ok: domains 1, rules 1\n"},
		{[]string{"check", bad}, 1, bad + ":4...minuet..."},
		{[]string{"script", "library"}, 0, "#!lua name=..."},
		{[]string{"script", "other"}, 2, "cellproxy: ...throttle..."},
	} {
		if status, out := harness.RunToEnd(t, nil, tt.args...); status != tt.status || !harness.Matches(out, tt.want) {
			t.Errorf("%v: status %d, want %d\n got %.300s\nwant %s", tt.args, status, tt.status, out, tt.want)
		}
	}
}

func TestEveryFlagAndMetricIsDocumented(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/reference/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	_, help := harness.RunToEnd(t, nil, "serve", "--help")
	_, p := harness.StartPair(t)
	_, metrics := p.Get("/metrics")
	names := regexp.MustCompile(`--[a-z][a-z-]+|TYPE cellproxy_\w+`).FindAllString(help+metrics, -1)
	if len(names) < 25 {
		t.Fatalf("found only %v", names)
	}
	for _, name := range names {
		if name = strings.TrimPrefix(name, "TYPE "); !bytes.Contains(page, []byte("`"+name)) {
			t.Errorf("docs/reference/operations.md lacks %s", name)
		}
	}
}

func TestScriptAndLoadCommands(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "hush")
	url := "redis://:hush@" + server.Addr
	w := harness.Dial(t, server.Addr)
	w.Expect("AUTH hush", "OK")
	_, source := harness.RunToEnd(t, nil, "script")
	if got := w.Do("EVAL", source, "1", "k", "0", "1", "3600"); got != harness.HourlyAllowed {
		t.Errorf("the printed script answers %s", got)
	}
	w.Expect("SCRIPT FLUSH", "OK")
	status, out := harness.RunToEnd(t, nil, "load", "--upstream", url)
	if status != 0 || !harness.Matches(out, "throttle ...\nlimit ...\nrl ...\n") {
		t.Fatalf("load: status %d: %s", status, out)
	}
	w.Expect("EVALSHA "+strings.Fields(out)[1]+" 1 k 0 1 3600", harness.HourlyDenied)

	status, out = harness.RunToEnd(t, []string{"CELLPROXY_UPSTREAM=" + url}, "load", "--library")
	if (status == 0) != server.AtLeast(7, 0) {
		t.Errorf("load --library: status %d: %s", status, out)
	} else if status == 0 {
		w.Expect("FCALL cl_throttle 1 k 0 1 3600", harness.HourlyDenied)
	}
	if status, out = harness.RunToEnd(t, nil, "load", "--upstream", "redis://:hush-wrong@"+server.Addr); status != 1 || !strings.Contains(out, "WRONGPASS") || strings.Contains(out, "hush") {
		t.Errorf("load with a wrong password: status %d: %s", status, out)
	}
}

func TestStartUpErrorsNameTheCauseAndNoPassword(t *testing.T) {
	t.Parallel()
	busy, gone := testredis.Start(t), testredis.Start(t)
	gone.Kill(t)
	text, absent := harness.FileHolding(t, "text", "hush"), filepath.Join(t.TempDir(), "absent")
	for _, tt := range []struct{ args, want string }{
		{"--listen " + busy.Addr, "already in use...--listen"},
		{"--metrics " + busy.Addr, "already in use...--metrics"},
		{"--listen 6380", "host:port or unix:PATH"},
		{"--listen unix:", "host:port or unix:PATH"},
		{"--listen unix:" + text, "already in use"},
		{"--listen " + gone.Addr + " --upstream " + gone.Addr, "own address"},
		{"--timeout 5", "--timeout...unit"},
		{"--timeout 0s", "--timeout...above 0"},
		{"--sync-interval=-1s", "must not be negative"},
		{"--on-outage ignore", "--on-outage...allow"},
		{"--rules " + absent, absent + "...check the path"},
		{"--password hush", "--password-file"},
		{"--password-file " + absent, "--password-file...no such file"},
		{"--password-file " + harness.FileHolding(t, "empty", "\n"), "is empty"},
		{"--password-file " + text + " --upstream " + gone.Addr, "embedded store only"},
		{"--tls-key " + text, "--tls-cert and --tls-key"},
		{"--tls-cert " + text + " --tls-key " + text, text + "...PEM"},
		{"--upstream-ca " + text, text + " holds no certificate"},
		{"--upstream-ca " + testredis.NewCA(t).File + " --upstream " + gone.Addr, "not rediss://"},
		{"--upstream localhost", "no port"},
		{"--upstream http://:hush@" + gone.Addr, "scheme...redis://"},
		{"--upstream redis://:hush@" + gone.Addr + "/3", "database 3"},
		{"--upstream redis://:a/hush@" + gone.Addr, "percent-escape"},
		{"--upstream redis://:a@localhost/hush@" + gone.Addr, "percent-escape"},
		{"--upstream redis://:a@" + gone.Addr + "#hush@" + gone.Addr, "percent-escape"},
		{"--upstream redis://" + gone.Addr + "?master_name=m&password=a&hush", "percent-escape"},
		{"redis://:hush@" + gone.Addr, "unexpected argument"},
		{"redis://" + gone.Addr + "?password=hush", "unexpected argument"},
		{"--listen redis://:hush@" + gone.Addr, "--listen"},
	} {
		status, out := harness.RunToEnd(t, nil, strings.Fields(tt.args)...)
		if status < 1 || !harness.Matches(out, "cellproxy: ..."+tt.want+"...") || strings.Contains(out, "hush") || strings.Count(out, "\n") != 1 {
			t.Errorf("%s: status %d\n got %swant %s", tt.args, status, out, tt.want)
		}
	}
}

func TestEnvironmentJSONLogsAndHealth(t *testing.T) {
	t.Parallel()
	server, rules := testredis.Start(t), harness.FileHolding(t, "rules.yaml", harness.OneRule)
	cmd := harness.Command(t, "--on-outage", "error")
	cmd.Env = append(cmd.Environ(), "CELLPROXY_UPSTREAM="+server.Addr, "CELLPROXY_ON_OUTAGE=allow", "CELLPROXY_TIMEOUT=30s",
		"CELLPROXY_MAX_KEYS=", "CELLPROXY_LOG_FORMAT=json", "CELLPROXY_METRICS=127.0.0.1:0", "CELLPROXY_RULES="+rules)
	p := harness.StartProcess(t, cmd)
	web, w := harness.MetricsAddr(t, p), harness.Dial(t, p.Address)
	w.Expect("CL.CHECK api user=1", "[0 5 ...]", "DBSIZE", "1")
	if err := os.WriteFile(rules, []byte(strings.Replace(harness.OneRule, "5", "7", 1)), 0o600); err != nil {
		t.Fatal(err)
	}
	harness.SignalProcess(t, p, syscall.SIGHUP)
	harness.Eventually(t, "the new rules apply", func() bool { return harness.Matches(w.Do("CL.CHECK", "api", "user=1", "PEEK"), "[0 7 ...]") })

	expectHealth := func(want int, args ...string) {
		t.Helper()
		if status, out := harness.RunToEnd(t, nil, append([]string{"health"}, args...)...); status != want {
			t.Errorf("health %v: status %d, want %d: %s", args, status, want, out)
		}
	}
	expectHealth(0, "--listen", p.Address)
	expectHealth(0, "--metrics", web, "--ready")
	expectHealth(1, "--listen", p.Address, "--ready")
	server.Kill(t)
	harness.Eventually(t, "the outage is logged", func() bool { return strings.Contains(p.Logs.String(), `"msg":"Redis is unavailable"`) })
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), harness.UnavailableReply) // the flag outranks the variable
	expectHealth(0, "--metrics", web)
	expectHealth(1, "--metrics", web, "--ready")
	expectHealth(1, "--metrics", server.Addr)
	expectHealth(1, "--listen", server.Addr)
	for line := range strings.Lines(p.Logs.String()) {
		var entry struct{ Time, Level, Msg string }
		if err := json.Unmarshal([]byte(line), &entry); err != nil || entry.Time == "" || entry.Level == "" || entry.Msg == "" {
			t.Errorf("not a JSON log entry: %s", line)
		}
	}
}

func TestSIGTERM(t *testing.T) {
	// stall leaves a client's call waiting for a frozen Redis.
	stall := func(t *testing.T, grace string) (*testredis.Server, *harness.Process, *harness.Wire) {
		t.Parallel()
		server := testredis.Start(t)
		p := harness.StartProcess(t, harness.Command(t, "--upstream", server.Addr, "--timeout", "1h", "--shutdown-timeout", grace, "--metrics", "127.0.0.1:0"))
		idle, busy := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
		idle.Expect("PING", "PONG")
		busy.Expect("PING", "PONG")
		server.Freeze(t)
		busy.Send(harness.HourlyCall("k"))
		harness.Eventually(t, "the call is on a lane", func() bool { return strings.Contains(harness.ScrapeProcess(t, p), "\ncellproxy_lanes 1\n") })
		if harness.SignalProcess(t, p, syscall.SIGTERM); !idle.Closed() {
			t.Error("an idle client stays connected")
		}
		return server, p, busy
	}
	t.Run("finishes the calls in flight", func(t *testing.T) {
		server, p, busy := stall(t, "1h")
		if status, out := harness.RunToEnd(t, nil, "health", "--ready", "--metrics", harness.MetricsAddr(t, p)); status != 1 || !strings.Contains(out, "shutting down") {
			t.Errorf("readiness while shutting down: status %d: %s", status, out)
		}
		server.Thaw(t)
		if got, closed, status := busy.Reply(), busy.Closed(), harness.ExitStatus(t, p.Cmd); got != harness.HourlyAllowed || !closed || status != 0 {
			t.Errorf("reply %s, closed %v, status %d", got, closed, status)
		}
	})
	t.Run("waits no longer than its bound", func(t *testing.T) {
		_, p, _ := stall(t, "100ms")
		if status := harness.ExitStatus(t, p.Cmd); status != 0 || !strings.Contains(p.Logs.String(), "still busy") {
			t.Errorf("status %d", status)
		}
	})
}

func TestUnixSocketsOnBothSides(t *testing.T) {
	t.Parallel()
	_, upstream := testredis.StartUnix(t)
	socket := filepath.Join(harness.ShortTempDir(t), "proxy")
	start := func(want string) *harness.Process {
		p := harness.StartProcess(t, harness.Command(t, "--listen", "unix:"+socket, "--upstream", "unix://"+upstream, "--timeout", "30s"))
		conn, err := net.Dial("unix", socket)
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		harness.NewWire(t, conn).Expect(harness.HourlyCall("k"), want, "EXISTS k", "1")
		return p
	}
	first := start(harness.HourlyAllowed)
	if status, out := harness.RunToEnd(t, nil, "--listen", "unix:"+socket); status != 1 {
		t.Errorf("taking a live socket: status %d: %s", status, out)
	}
	if status, out := harness.RunToEnd(t, nil, "health", "--listen", "unix:"+socket); status != 0 {
		t.Errorf("health: status %d: %s", status, out)
	}
	harness.SignalProcess(t, first, syscall.SIGKILL)
	harness.ExitStatus(t, first.Cmd)
	second := start(harness.HourlyDenied) // on the socket that the first left behind
	harness.SignalProcess(t, second, syscall.SIGINT)
	status := harness.ExitStatus(t, second.Cmd)
	if _, err := os.Lstat(socket); status != 0 || !os.IsNotExist(err) {
		t.Errorf("status %d, and the socket: %v", status, err)
	}
}
