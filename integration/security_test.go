package integration

import (
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

// fileHolding writes a file that lasts as long as the test.
func fileHolding(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func renewCert(t *testing.T, old, renewed testredis.Cert) {
	t.Helper()
	for to, from := range map[string]string{old.CertFile: renewed.CertFile, old.KeyFile: renewed.KeyFile} {
		if err := os.Rename(from, to); err != nil {
			t.Fatal(err)
		}
	}
}

// pingOverTLS returns the name in the proxy's certificate, or nothing if PING gets no answer.
func pingOverTLS(t *testing.T, addr string, config *tls.Config) string {
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: patience}, "tcp", addr, config)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_, _ = conn.Write([]byte("PING\r\n")) // a refusal shows in the read
	if frame, _ := newWire(t, conn).frame(); frame != "+PONG\r\n" {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestTLSFromClients(t *testing.T) {
	t.Parallel()
	ca, otherCA := testredis.NewCA(t), testredis.NewCA(t)
	cert, trusted := ca.Issue(t, "first"), ca.ClientConfig(ca.Issue(t, "app"))
	args := []string{"--upstream", testredis.Start(t).Addr, "--timeout", "30s", "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile}
	open, mutual := startProcess(t, command(t, args...)), startProcess(t, command(t, append(args, "--tls-client-ca", ca.File)...))
	for _, tt := range []struct {
		name, addr string
		config     *tls.Config
		want       string
	}{
		{"no certificate is needed", open.addr, ca.ClientConfig(), "first"},
		{"the authority's certificate", mutual.addr, trusted, "first"},
		{"no certificate", mutual.addr, ca.ClientConfig(), ""},
		{"another authority's certificate", mutual.addr, ca.ClientConfig(otherCA.Issue(t, "app")), ""},
	} {
		if got := pingOverTLS(t, tt.addr, tt.config); got != tt.want {
			t.Errorf("%s: served by %q, want %q", tt.name, got, tt.want)
		}
	}
	plain := dial(t, open.addr)
	if plain.send("PING"); !plain.closed() {
		t.Error("a client without TLS is not closed")
	}

	conn, err := tls.Dial("tcp", mutual.addr, trusted)
	if err != nil {
		t.Fatal(err)
	}
	old := newWire(t, conn)
	old.expect(hourlyCall("k"), hourlyAllowed)
	if err := os.WriteFile(cert.KeyFile, []byte("half written"), 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the bad key is logged", func() bool {
		if got := pingOverTLS(t, mutual.addr, trusted); got != "first" {
			t.Fatalf("with a bad key on disk, served by %q", got)
		}
		return strings.Contains(mutual.logs.String(), "keeping the old TLS certificate")
	})
	renewCert(t, cert, ca.Issue(t, "second"))
	eventually(t, "the renewed certificate is served", func() bool { return pingOverTLS(t, mutual.addr, trusted) == "second" })
	old.expect(hourlyCall("k"), hourlyDenied)
	if large := strings.Repeat("x", 3<<20); old.do("ECHO", large) != large {
		t.Error("a large reply is damaged")
	}
}

func TestTLSToRedis(t *testing.T) {
	t.Parallel()
	ca, otherCA := testredis.NewCA(t), testredis.NewCA(t)
	server := testredis.StartTLS(t, ca, "--tls-auth-clients", "yes")
	start := func(args ...string) *process {
		return startProcess(t, command(t, append(args, "--upstream", "rediss://"+server.Addr, "--timeout", "30s")...))
	}
	cert := ca.Issue(t, "proxy")
	impostor := start("--upstream-ca", otherCA.File, "--upstream-cert", cert.CertFile, "--upstream-key", cert.KeyFile)
	dial(t, impostor.addr).expect(hourlyCall("k"), unavailableReply+"unknown authority...")

	expired := otherCA.Issue(t, "proxy")
	w := dial(t, start("--upstream-ca", ca.File, "--upstream-cert", expired.CertFile, "--upstream-key", expired.KeyFile).addr)
	w.expect(hourlyCall("k"), unavailableReply)
	renewCert(t, expired, cert)
	eventually(t, "Redis accepts the renewed certificate", func() bool { return w.do(strings.Fields(hourlyCall("k"))...) == hourlyAllowed })
	w.expect("EXISTS k", "1")
}

func TestTheEmbeddedStoresPassword(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"CELLPROXY_PASSWORD=two words", "CELLPROXY_PASSWORD_FILE=" + fileHolding(t, "password", "\uFEFFtwo words\r\n")} {
		cmd := command(t)
		cmd.Env = append(cmd.Environ(), variable)
		w := dial(t, startProcess(t, cmd).addr)
		w.expect(hourlyCall("k"), "-NOAUTH ...", "GET k", "-NOAUTH ...", "HELLO 3", "-NOAUTH ...", "AUTH two", "-WRONGPASS ...", "PING", "-NOAUTH ...")
		if got := w.do("AUTH", "ann", "two words") + w.do("AUTH", "two words"); !matches(got, "-WRONGPASS ...OK") {
			t.Errorf("%s: signing in as another user, and then as the default: %s", variable, got)
		}
		w.expect(hourlyCall("k"), hourlyAllowed, "RESET", "RESET", hourlyCall("k"), "-NOAUTH ...")
	}
}

func TestTheUpstreamsPasswordIsNeverLent(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "p@ss/word")
	p := startProxy(t, proxy.Config{Upstream: "redis://:p%40ss%2Fword@" + server.Addr})
	dial(t, p.addr).expect("AUTH p@ss/word", "OK", hourlyCall("k"), hourlyAllowed, "CLIENT LIST", "...name=cellproxy ...")
	dial(t, p.addr).expect(hourlyCall("k"), "-NOAUTH ...", "GET k", "-NOAUTH ...")
}

func TestLogsAndMetricsHoldNoPasswordOrKey(t *testing.T) {
	t.Parallel()
	check := func(p *sidecar, logged string) {
		t.Helper()
		eventually(t, "the log says "+logged, func() bool { return strings.Contains(p.logs.String(), logged) })
		_, metrics := p.get("/metrics")
		for line := range strings.Lines(p.logs.String() + metrics) {
			if strings.Contains(line, "hush") {
				t.Errorf("a secret is shown: %s", line)
			}
		}
	}
	server := testredis.Start(t, "--requirepass", "hush-right")
	p := startProxy(t, proxy.Config{Upstream: "redis://:hush-wrong@" + server.Addr, OnOutage: "local"})
	check(p, "check the user and password in --upstream")
	w := dial(t, p.addr)
	w.expect("AUTH hush-guess", "-WRONGPASS ...", "AUTH hush-right", "OK", "RPUSH hush-list x", "1", hourlyCall("hush-list"), "-WRONGTYPE ...",
		"CL.THROTTLE hush-key hush 1 1", "-Cell error: ...", "CONFIG SET maxmemory 1", "OK", hourlyCall("hush-key"), hourlyAllowed)
	stopRedis(t, server, p)
	w.expect(hourlyCall("hush-key"), hourlyDenied, "AUTH hush-guess", unvouchedReply)
	w.write([]byte("*hush\r\n"))
	check(p, "protocol_error")

	// This Redis repeats the password in its error.
	renamed := testredis.Start(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	check(startProxy(t, proxy.Config{Upstream: "redis://:hush-right@" + renamed.Addr}), "unknown command")
}

func TestEchoedTextCannotBreakAReplysFraming(t *testing.T) {
	t.Parallel()
	const text = "x\r\n+OK\r\n"
	server := testredis.Start(t)
	away := startProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	check := func(p *sidecar) {
		w := dial(t, p.addr)
		for _, args := range [][]string{
			{text}, {"CL.THROTTLE", "k", text, "1", "1"}, {"CL.LIMIT", "k", "1", "1", text}, {"RL.REDUCE", "k", text, "1"},
			{"CLIENT", text}, {"HELLO", "2", text}, {"CLIENT", "SETINFO", text, "v"},
		} {
			if got := w.do(args...); !strings.HasPrefix(got, "-") || w.do("ECHO", "next") != "next" {
				t.Fatalf("%q got %q, and the next reply is not its own", args, got)
			}
		}
	}
	check(startProxy(t, proxy.Config{}))
	stopRedis(t, server, away)
	check(away)
}
