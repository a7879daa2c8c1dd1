package security

import (
	"crypto/tls"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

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
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: harness.Patience}, "tcp", addr, config)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_, _ = conn.Write([]byte("PING\r\n")) // a refusal shows in the read
	if frame, _ := harness.NewWire(t, conn).Frame(); frame != "+PONG\r\n" {
		return ""
	}
	return conn.ConnectionState().PeerCertificates[0].Subject.CommonName
}

func TestTLSFromClients(t *testing.T) {
	t.Parallel()
	ca, otherCA := testredis.NewCA(t), testredis.NewCA(t)
	cert, trusted := ca.Issue(t, "first"), ca.ClientConfig(ca.Issue(t, "app"))
	args := []string{"--upstream", testredis.Start(t).Addr, "--timeout", "30s", "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile}
	open, mutual := harness.StartProcess(t, harness.Command(t, args...)), harness.StartProcess(t, harness.Command(t, append(args, "--tls-client-ca", ca.File)...))
	for _, tt := range []struct {
		name, addr string
		config     *tls.Config
		want       string
	}{
		{"no certificate is needed", open.Address, ca.ClientConfig(), "first"},
		{"the authority's certificate", mutual.Address, trusted, "first"},
		{"no certificate", mutual.Address, ca.ClientConfig(), ""},
		{"another authority's certificate", mutual.Address, ca.ClientConfig(otherCA.Issue(t, "app")), ""},
	} {
		if got := pingOverTLS(t, tt.addr, tt.config); got != tt.want {
			t.Errorf("%s: served by %q, want %q", tt.name, got, tt.want)
		}
	}
	plain := harness.Dial(t, open.Address)
	if plain.Send("PING"); !plain.Closed() {
		t.Error("a client without TLS is not closed")
	}

	conn, err := tls.Dial("tcp", mutual.Address, trusted)
	if err != nil {
		t.Fatal(err)
	}
	old := harness.NewWire(t, conn)
	old.Expect(harness.HourlyCall("k"), harness.HourlyAllowed)
	if err := os.WriteFile(cert.KeyFile, []byte("half written"), 0o600); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the bad key is logged", func() bool {
		if got := pingOverTLS(t, mutual.Address, trusted); got != "first" {
			t.Fatalf("with a bad key on disk, served by %q", got)
		}
		return strings.Contains(mutual.Logs.String(), "keeping the old TLS certificate")
	})
	renewCert(t, cert, ca.Issue(t, "second"))
	harness.Eventually(t, "the renewed certificate is served", func() bool { return pingOverTLS(t, mutual.Address, trusted) == "second" })
	old.Expect(harness.HourlyCall("k"), harness.HourlyDenied)
	if large := strings.Repeat("x", 3<<20); old.Do("ECHO", large) != large {
		t.Error("a large reply is damaged")
	}
}

func TestTLSToRedis(t *testing.T) {
	t.Parallel()
	ca, otherCA := testredis.NewCA(t), testredis.NewCA(t)
	server := testredis.StartTLS(t, ca, "--tls-auth-clients", "yes")
	start := func(args ...string) *harness.Process {
		return harness.StartProcess(t, harness.Command(t, append(args, "--upstream", "rediss://"+server.Addr, "--timeout", "30s")...))
	}
	cert := ca.Issue(t, "proxy")
	impostor := start("--upstream-ca", otherCA.File, "--upstream-cert", cert.CertFile, "--upstream-key", cert.KeyFile)
	harness.Dial(t, impostor.Address).Expect(harness.HourlyCall("k"), harness.UnavailableReply+"unknown authority...")

	expired := otherCA.Issue(t, "proxy")
	w := harness.Dial(t, start("--upstream-ca", ca.File, "--upstream-cert", expired.CertFile, "--upstream-key", expired.KeyFile).Address)
	w.Expect(harness.HourlyCall("k"), harness.UnavailableReply)
	renewCert(t, expired, cert)
	harness.Eventually(t, "Redis accepts the renewed certificate", func() bool { return w.Do(strings.Fields(harness.HourlyCall("k"))...) == harness.HourlyAllowed })
	w.Expect("EXISTS k", "1")
}

func TestTheEmbeddedStoresPassword(t *testing.T) {
	t.Parallel()
	for _, variable := range []string{"CELLPROXY_PASSWORD=two words", "CELLPROXY_PASSWORD_FILE=" + harness.FileHolding(t, "password", "\uFEFFtwo words\r\n")} {
		cmd := harness.Command(t)
		cmd.Env = append(cmd.Environ(), variable)
		w := harness.Dial(t, harness.StartProcess(t, cmd).Address)
		w.Expect(harness.HourlyCall("k"), "-NOAUTH ...", "GET k", "-NOAUTH ...", "HELLO 3", "-NOAUTH ...", "AUTH two", "-WRONGPASS ...", "PING", "-NOAUTH ...")
		if got := w.Do("AUTH", "ann", "two words") + w.Do("AUTH", "two words"); !harness.Matches(got, "-WRONGPASS ...OK") {
			t.Errorf("%s: signing in as another user, and then as the default: %s", variable, got)
		}
		w.Expect(harness.HourlyCall("k"), harness.HourlyAllowed, "RESET", "RESET", harness.HourlyCall("k"), "-NOAUTH ...")
	}
}

func TestTheUpstreamsPasswordIsNeverLent(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--requirepass", "p@ss/word")
	p := harness.StartProxy(t, proxy.Config{Upstream: "redis://:p%40ss%2Fword@" + server.Addr})
	harness.Dial(t, p.Address).Expect("AUTH p@ss/word", "OK", harness.HourlyCall("k"), harness.HourlyAllowed, "CLIENT LIST", "...name=cellproxy ...")
	harness.Dial(t, p.Address).Expect(harness.HourlyCall("k"), "-NOAUTH ...", "GET k", "-NOAUTH ...")
}

func TestLogsAndMetricsHoldNoPasswordOrKey(t *testing.T) {
	t.Parallel()
	check := func(p *harness.Sidecar, logged string) {
		t.Helper()
		harness.Eventually(t, "the log says "+logged, func() bool { return strings.Contains(p.Logs.String(), logged) })
		_, metrics := p.Get("/metrics")
		for line := range strings.Lines(p.Logs.String() + metrics) {
			if strings.Contains(line, "hush") {
				t.Errorf("a secret is shown: %s", line)
			}
		}
	}
	server := testredis.Start(t, "--requirepass", "hush-right")
	p := harness.StartProxy(t, proxy.Config{Upstream: "redis://:hush-wrong@" + server.Addr, OnOutage: "local"})
	check(p, "check the user and password in --upstream")
	w := harness.Dial(t, p.Address)
	w.Expect("AUTH hush-guess", "-WRONGPASS ...", "AUTH hush-right", "OK", "RPUSH hush-list x", "1", harness.HourlyCall("hush-list"), "-WRONGTYPE ...",
		"CL.THROTTLE hush-key hush 1 1", "-Cell error: ...", "CONFIG SET maxmemory 1", "OK", harness.HourlyCall("hush-key"), harness.HourlyAllowed)
	harness.StopRedis(t, server, p)
	w.Expect(harness.HourlyCall("hush-key"), harness.HourlyDenied, "AUTH hush-guess", harness.UnvouchedReply)
	w.WriteRaw([]byte("*hush\r\n"))
	check(p, "protocol_error")

	// This Redis repeats the password in its error.
	renamed := testredis.Start(t, "--rename-command", "AUTH", "", "--rename-command", "HELLO", "")
	check(harness.StartProxy(t, proxy.Config{Upstream: "redis://:hush-right@" + renamed.Addr}), "unknown command")
}

func TestEchoedTextCannotBreakAReplysFraming(t *testing.T) {
	t.Parallel()
	const text = "x\r\n+OK\r\n"
	server := testredis.Start(t)
	away := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, OnOutage: "allow"})
	check := func(p *harness.Sidecar) {
		w := harness.Dial(t, p.Address)
		for _, args := range [][]string{
			{text}, {"CL.THROTTLE", "k", text, "1", "1"}, {"CL.LIMIT", "k", "1", "1", text}, {"RL.REDUCE", "k", text, "1"},
			{"CLIENT", text}, {"HELLO", "2", text}, {"CLIENT", "SETINFO", text, "v"},
		} {
			if got := w.Do(args...); !strings.HasPrefix(got, "-") || w.Do("ECHO", "next") != "next" {
				t.Fatalf("%q got %q, and the next reply is not its own", args, got)
			}
		}
	}
	check(harness.StartProxy(t, proxy.Config{}))
	harness.StopRedis(t, server, away)
	check(away)
}
