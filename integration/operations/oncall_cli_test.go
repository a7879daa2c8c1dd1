package operations

import (
	"crypto/tls"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

var spaces = regexp.MustCompile(` +`)

// expectRun checks a command's exit status, and what it prints with runs of spaces made one.
func expectRun(t *testing.T, cmd *exec.Cmd, status int, want string) {
	t.Helper()
	out, _ := cmd.CombinedOutput()
	got := strings.TrimSpace(spaces.ReplaceAllString(string(out), " "))
	if cmd.ProcessState.ExitCode() != status || !harness.Matches(got, want) {
		t.Errorf("%q exits with %d and prints:\n%s\nwant %d and:\n%s", cmd.Args[1:], cmd.ProcessState.ExitCode(), got, status, want)
	}
	if strings.Contains(got, "secret") || strings.ContainsAny(got, "\x1b\r\a") {
		t.Errorf("%q prints a password or a control character: %q", cmd.Args[1:], got)
	}
}

func TestExplainAndResetFromTheCommandLine(t *testing.T) {
	t.Parallel()
	server, p := startWithUsers(t, proxy.Config{})
	const odd = "user=ada, \x1b[2J\xff "
	w := signedIn(t, p, "ada")
	w.Do("CL.CHECK", "d", odd, "COST", "2")
	run := func(status int, want string, args ...string) {
		t.Helper()
		expectRun(t, harness.Command(t, args...), status, want)
	}
	asAda := "--addr=redis://ada:secret@" + p.Address
	const limited = `DESCRIPTOR RULE STATE REMAINING WAIT RESET
"user=ada, \x1b[2J\xff " user LIMITED 0 of 2 1...h... ...h...

RULE ALGORITHM SOURCE KEY
user gcra ...d.yaml:3 cl:gcra:d:user=ada,%20%1B[2J%FF%20

`
	run(0, limited+"No limit applies to \"plan=free \":\n ...the spaces around the value", "explain", asAda, "d", odd, "AND", "plan=free ")
	run(1, "cellproxy: ...NOPERM ...", "reset", "--addr", "redis://bob:secret@"+p.Address, "d", odd)
	run(0, "...There was no counter to remove.", "reset", asAda+"/1", "d", odd)
	run(0, limited+"Removed 1 counter.", "reset", asAda, "d", odd)
	run(0, "... user ok 2 of 2 - -\n...", "explain", "d", odd, asAda)

	w.Expect("SET "+adaKey+" text", "OK")
	run(1, "cellproxy: ...not an arrival time...", "explain", asAda, "d", "user=ada")
	run(0, "Removed 1 counter.", "reset", asAda, "d", "user=ada")

	run(0, "... blocked BLOCKED 0 of 0 forever -\ntrial=1 trial ok (shadow) ...", "explain", "--addr", p.Address, "d", "blocked=1", "and", "trial=1")
	run(1, "cellproxy: ...unknown argument 'user': use name=value or AND", "explain", asAda, "d", "user")
	run(1, "cellproxy: ...WRONGPASS ...", "explain", "--addr", "redis://ada@"+p.Address, "d", "user=ada")
	run(1, "cellproxy: ...the address of cellproxy, not of Redis...", "explain", "--addr", server.Addr, "d", "user=ada")
	run(1, "cellproxy: --addr is not the address of one server...", "top", "--addr", "redis://ada:secret/x@"+p.Address)
}

func TestTheCommandLineSignsInOverTLS(t *testing.T) {
	t.Parallel()
	ca := testredis.NewCA(t)
	config, cert := ca.ServerConfig(t, "127.0.0.1"), ca.Issue(t, "operator")
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, ca.Pool
	p := harness.StartProxy(t, proxy.Config{TLS: config, Password: "secret", Rules: onCallRules(t)})
	explain := func(scheme string) *exec.Cmd {
		return harness.Command(t, "explain", "--addr", scheme+p.Address, "--ca", ca.File, "--cert", cert.CertFile, "--key", cert.KeyFile, "d", "user=a")
	}
	expectRun(t, explain("rediss://"), 1, "cellproxy: ...NOAUTH ...CELLPROXY_PASSWORD...")
	expectRun(t, explain(""), 1, "cellproxy: there are TLS settings, but --addr is not a rediss:// URL")
	cmd := explain("rediss://")
	cmd.Env = append(cmd.Environ(), "CELLPROXY_PASSWORD=secret")
	expectRun(t, cmd, 0, "... ok 2 of 2 ...")
}

func TestTopMergesProxies(t *testing.T) {
	t.Parallel()
	config := proxy.Config{Rules: onCallRules(t)}
	a, b, gone := harness.StartProxy(t, config), harness.StartProxy(t, config), harness.StartProxy(t, proxy.Config{Password: "unknown"})
	for _, p := range []*harness.Sidecar{a, b} {
		harness.Dial(t, p.Address).Expect("CL.CHECK d blocked=1", checkDenied)
	}
	harness.Dial(t, b.Address).Do("CL.THROTTLE", "\x1b]0;title\a\r\n", "-1", "1", "60")
	expectRun(t, harness.Command(t, "top", "--addr", a.Address, "--addr", b.Address, "--addr", "redis://"+a.Address, "--addr", gone.Address), 1,
		"ALLOWED/S DENIED/S ERRORS/S FALLBACK/S PROXY\n0 0 0 0 "+a.Address+"\n0 0 0 0 "+b.Address+"\n- - - - "+gone.Address+` (no answer)
0 0 0 0 total

Denied in the last five minutes, for user default, database 0:

DENIALS SHADOW DOMAIN RULE
2 0 d blocked

DENIALS KEY
2 cl:fixed:d:blocked=1
1 "\x1b]0;title\a\r\n"
cellproxy: `+gone.Address+": NOAUTH ...")
}

func TestTopIsLiveInATerminal(t *testing.T) {
	t.Parallel()
	harness.NeedProgram(t, "tmux")
	p := harness.StartProxy(t, proxy.Config{})
	socket := filepath.Join(harness.ShortTempDir(t), "tmux")
	tmux := func(args ...string) string {
		out, err := exec.Command("tmux", append([]string{"-f", os.DevNull, "-S", socket}, args...)...).CombinedOutput()
		if err != nil {
			t.Errorf("tmux %s: %v: %s", args[0], err, out)
		}
		return spaces.ReplaceAllString(string(out), " ")
	}
	awaitScreen := func(want string) {
		t.Helper()
		harness.Eventually(t, "the screen shows "+want, func() bool { return t.Failed() || harness.Matches(tmux("capture-pane", "-p"), want) })
	}
	const script = `echo before; modes=$(stty -g); "$0" top --addr "$1"; status=$?; [ "$modes" = "$(stty -g)" ] && echo "restored $status"; read -r _`
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script, harness.Command(t).Path, p.Address)
	defer tmux("kill-server")

	awaitScreen("cellproxy top ...No key has been denied...")
	w := harness.Dial(t, p.Address)
	w.Do("CL.THROTTLE", "a\x1b[2Jb", "-1", "1", "60")
	w.Do("CL.THROTTLE", strings.Repeat("w", 200), "-1", "1", "60")
	awaitScreen("cellproxy top ...\n" + `1 "a\x1b[2Jb"` + "\n1 " + strings.Repeat("w", 68) + "...\n\n...")
	tmux("send-keys", "q")
	awaitScreen("before\nrestored 0\n...")
}
