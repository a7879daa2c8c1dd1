package integration

import (
	"crypto/tls"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

var spaces = regexp.MustCompile(` +`)

// expectRun checks a command's exit status, and what it prints with runs of spaces made one.
func expectRun(t *testing.T, cmd *exec.Cmd, status int, want string) {
	t.Helper()
	out, _ := cmd.CombinedOutput()
	got := strings.TrimSpace(spaces.ReplaceAllString(string(out), " "))
	if cmd.ProcessState.ExitCode() != status || !matches(got, want) {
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
	w.do("CL.CHECK", "d", odd, "COST", "2")
	run := func(status int, want string, args ...string) {
		t.Helper()
		expectRun(t, command(t, args...), status, want)
	}
	asAda := "--addr=redis://ada:secret@" + p.addr
	const limited = `DESCRIPTOR RULE STATE REMAINING WAIT RESET
"user=ada, \x1b[2J\xff " user LIMITED 0 of 2 1...h... ...h...

RULE ALGORITHM SOURCE KEY
user gcra ...d.yaml:3 cl:gcra:d:user=ada,%20%1B[2J%FF%20

`
	run(0, limited+"No limit applies to \"plan=free \":\n ...the spaces around the value", "explain", asAda, "d", odd, "AND", "plan=free ")
	run(1, "cellproxy: ...NOPERM ...", "reset", "--addr", "redis://bob:secret@"+p.addr, "d", odd)
	run(0, "...There was no counter to remove.", "reset", asAda+"/1", "d", odd)
	run(0, limited+"Removed 1 counter.", "reset", asAda, "d", odd)
	run(0, "... user ok 2 of 2 - -\n...", "explain", "d", odd, asAda)

	w.expect("SET "+adaKey+" text", "OK")
	run(1, "cellproxy: ...not an arrival time...", "explain", asAda, "d", "user=ada")
	run(0, "Removed 1 counter.", "reset", asAda, "d", "user=ada")

	run(0, "... blocked BLOCKED 0 of 0 forever -\ntrial=1 trial ok (shadow) ...", "explain", "--addr", p.addr, "d", "blocked=1", "and", "trial=1")
	run(1, "cellproxy: ...unknown argument 'user': use name=value or AND", "explain", asAda, "d", "user")
	run(1, "cellproxy: ...WRONGPASS ...", "explain", "--addr", "redis://ada@"+p.addr, "d", "user=ada")
	run(1, "cellproxy: ...the address of cellproxy, not of Redis...", "explain", "--addr", server.Addr, "d", "user=ada")
	run(1, "cellproxy: --addr is not the address of one server...", "top", "--addr", "redis://ada:secret/x@"+p.addr)
}

func TestTheCommandLineSignsInOverTLS(t *testing.T) {
	t.Parallel()
	ca := testredis.NewCA(t)
	config, cert := ca.ServerConfig(t, "127.0.0.1"), ca.Issue(t, "operator")
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, ca.Pool
	p := startProxy(t, proxy.Config{TLS: config, Password: "secret", Rules: onCallRules(t)})
	explain := func(scheme string) *exec.Cmd {
		return command(t, "explain", "--addr", scheme+p.addr, "--ca", ca.File, "--cert", cert.CertFile, "--key", cert.KeyFile, "d", "user=a")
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
	a, b, gone := startProxy(t, config), startProxy(t, config), startProxy(t, proxy.Config{Password: "unknown"})
	for _, p := range []*sidecar{a, b} {
		dial(t, p.addr).expect("CL.CHECK d blocked=1", checkDenied)
	}
	dial(t, b.addr).do("CL.THROTTLE", "\x1b]0;title\a\r\n", "-1", "1", "60")
	expectRun(t, command(t, "top", "--addr", a.addr, "--addr", b.addr, "--addr", "redis://"+a.addr, "--addr", gone.addr), 1,
		"ALLOWED/S DENIED/S ERRORS/S FALLBACK/S PROXY\n0 0 0 0 "+a.addr+"\n0 0 0 0 "+b.addr+"\n- - - - "+gone.addr+` (no answer)
0 0 0 0 total

Denied in the last five minutes, for user default, database 0:

DENIALS SHADOW DOMAIN RULE
2 0 d blocked

DENIALS KEY
2 cl:fixed:d:blocked=1
1 "\x1b]0;title\a\r\n"
cellproxy: `+gone.addr+": NOAUTH ...")
}

func TestTopIsLiveInATerminal(t *testing.T) {
	t.Parallel()
	needProgram(t, "tmux")
	p := startProxy(t, proxy.Config{})
	socket := filepath.Join(scratchDir, "tmux-"+strconv.Itoa(os.Getpid()))
	tmux := func(args ...string) string {
		out, err := exec.Command("tmux", append([]string{"-f", os.DevNull, "-S", socket}, args...)...).CombinedOutput()
		if err != nil {
			t.Errorf("tmux %s: %v: %s", args[0], err, out)
		}
		return spaces.ReplaceAllString(string(out), " ")
	}
	awaitScreen := func(want string) {
		t.Helper()
		eventually(t, "the screen shows "+want, func() bool { return t.Failed() || matches(tmux("capture-pane", "-p"), want) })
	}
	const script = `echo before; modes=$(stty -g); "$0" top --addr "$1"; status=$?; [ "$modes" = "$(stty -g)" ] && echo "restored $status"; read -r _`
	tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script, command(t).Path, p.addr)
	defer tmux("kill-server")

	awaitScreen("cellproxy top ...No key has been denied...")
	w := dial(t, p.addr)
	w.do("CL.THROTTLE", "a\x1b[2Jb", "-1", "1", "60")
	w.do("CL.THROTTLE", strings.Repeat("w", 200), "-1", "1", "60")
	awaitScreen("cellproxy top ...\n" + `1 "a\x1b[2Jb"` + "\n1 " + strings.Repeat("w", 68) + "...\n\n...")
	tmux("send-keys", "q")
	awaitScreen("before\nrestored 0\n...")
}
