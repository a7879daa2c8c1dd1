package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/policy"
	"github.com/cellproxy/cellproxy/internal/resp"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

const testPatience = 30 * time.Second

func startServer(t *testing.T, config Config) *Server {
	t.Helper()
	config.Listen, config.Timeout = "127.0.0.1:0", testPatience
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	s, err := Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testPatience)
		defer cancel()
		if err := s.Shutdown(ctx); err != nil {
			t.Error(err)
		}
	})
	return s
}

// A disguised is a loopback connection that names another peer.
type disguised struct {
	net.Conn
	peer net.IP
}

func (d disguised) RemoteAddr() net.Addr { return &net.TCPAddr{IP: d.peer, Port: 50000} }

// joinAs gives s a client that seems to be at peer.
func joinAs(t *testing.T, s *Server, peer string) net.Conn {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = near.Close() })
	far, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	s.clients.Admit(disguised{far, net.ParseIP(peer)}, "")
	return near
}

// converse sends each line in turn, and returns the first word of each reply,
// or "closed".
func converse(conn net.Conn, lines ...string) string {
	_ = conn.SetDeadline(time.Now().Add(testPatience))
	replies := resp.NewReplies(conn)
	var words []string
	for _, line := range lines {
		_, _ = io.WriteString(conn, line+"\r\n") // a failure shows in the read
		var frame []byte
		if err := replies.Pass(&frame); os.IsTimeout(err) {
			frame = []byte("silent")
		} else if err != nil {
			frame = []byte("closed")
		}
		words = append(words, strings.Fields(string(frame))[0])
	}
	return strings.Join(words, " ")
}

const (
	otherHost = "192.0.2.7"
	aThrottle = "CL.THROTTLE k 9 1 1"
)

func TestProtectedMode(t *testing.T) {
	open, locked, down := testredis.Start(t).Addr, testredis.Start(t, "--requirepass", "pw").Addr, testredis.Start(t)
	down.Kill(t)
	const refused, served, signedIn = "-DENIED closed closed", "*5 +OK *5", "-NOAUTH +OK *5"
	for _, tt := range []struct {
		name       string
		config     Config
		peer, want string
	}{
		{"embedded", Config{}, otherHost, refused},
		{"embedded, over IPv6", Config{}, "2001:db8::7", refused},
		{"embedded, from loopback", Config{}, "::1", served},
		{"embedded, from mapped loopback", Config{}, "::ffff:127.0.0.1", served},
		{"embedded, through Istio's sidecar", Config{}, "127.0.0.6", refused},
		{"embedded, through Istio's sidecar over IPv6", Config{}, "::6", refused},
		{"an open Redis, through Istio's sidecar", Config{Upstream: open}, "127.0.0.6", refused},
		{"embedded, with a password", Config{Password: "pw"}, otherHost, signedIn},
		{"embedded, unprotected", Config{Unprotected: true}, otherHost, served},
		{"an open Redis", Config{Upstream: open}, otherHost, refused},
		{"an open Redis, with a password in the URL only", Config{Upstream: "redis://default:pw@" + open}, otherHost, refused},
		{"an open Redis, unprotected", Config{Upstream: open, Unprotected: true}, otherHost, served},
		{"a Redis with a password", Config{Upstream: locked}, otherHost, signedIn},
		{"an outage", Config{Upstream: down.Addr, OnOutage: "allow"}, otherHost, refused},
		{"an outage of a Redis with a password", Config{Upstream: "redis://:pw@" + down.Addr, OnOutage: "allow"}, otherHost, "-Cell -LOADING -Cell"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			conn := joinAs(t, startServer(t, tt.config), tt.peer)
			if got := converse(conn, aThrottle, "AUTH default pw", aThrottle); got != tt.want {
				t.Errorf("got %s, want %s", got, tt.want)
			}
		})
	}
}

func TestProtectedModeSaysWhatToDo(t *testing.T) {
	conn := joinAs(t, startServer(t, Config{}), otherHost)
	_ = conn.SetDeadline(time.Now().Add(testPatience))
	text, _ := io.ReadAll(conn)
	for _, way := range []string{"CELLPROXY_PASSWORD", "--tls-client-ca", "--unprotected"} {
		if !bytes.Contains(text, []byte(way)) {
			t.Errorf("%q does not mention %s", text, way)
		}
	}
}

func TestOnlyAClientCertificateLiftsProtectedMode(t *testing.T) {
	ca := testredis.NewCA(t)
	for auth, want := range map[tls.ClientAuthType]string{tls.NoClientCert: "-DENIED", tls.RequireAnyClientCert: "-DENIED", tls.RequireAndVerifyClientCert: "*5"} {
		s := startServer(t, Config{TLS: &tls.Config{Certificates: []tls.Certificate{ca.Issue(t, "proxy").TLS}, ClientAuth: auth, ClientCAs: ca.Pool}})
		config := ca.ClientConfig(ca.Issue(t, "app"))
		config.ServerName = "127.0.0.1"
		if got := converse(tls.Client(joinAs(t, s, otherHost), config), aThrottle); got != want {
			t.Errorf("%v: got %s, want %s", auth, got, want)
		}
	}
}

func TestASilentTLSClientIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &Server{config: Config{TLS: &tls.Config{}, Log: slog.New(slog.DiscardHandler)}}
		if err := s.prepare(shareFiles(&s.config)); err != nil {
			t.Fatal(err)
		}
		near, far := net.Pipe()
		s.clients.Admit(far, "")
		start := time.Now()
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, io.EOF) || time.Since(start).Truncate(time.Second) != 10*time.Second {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestAPanicCostsOneConnection(t *testing.T) {
	redis := testredis.Start(t).Addr
	for _, tt := range []struct{ name, upstream, request string }{
		{"embedded", "", "CL.THROTTLE bug 9 1 1"},
		{"on a lane", redis, "CL.THROTTLE bug 9 1 1"},
		{"in place", redis, "CLIENT REPLY SKIP\r\nCL.THROTTLE bug 9 1 1"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var log bytes.Buffer
			s := startServer(t, Config{Upstream: tt.upstream, Log: slog.New(slog.NewTextHandler(&log, nil))})
			// Wherever a call is decided, the policy asks this if the call fails, as a throttle of a log does.
			s.engine.Policy = policy.New(policy.Error, 0)
			s.engine.Trusted = func(engine.Credentials) bool { panic("a bug") }
			victim, bystander := joinAs(t, s, "::1"), joinAs(t, s, "::1")
			if got := converse(bystander, "CL.LIMIT bug 9 1h USING log"); got != "*6" {
				t.Fatal(got)
			}
			if got := converse(victim, tt.request); got != "closed" {
				t.Errorf("the client that met the panic: %s", got)
			}
			if got := converse(bystander, "CL.LIMIT k 10 1s", "DEL k", "QUIT"); !strings.HasPrefix(got, "*6 :") {
				t.Errorf("another client: %s", got)
			}
			_ = bystander.Close()
			if err := s.Shutdown(t.Context()); err != nil || strings.Count(log.String(), `panic="a bug"`) != 1 {
				t.Errorf("Shutdown: %v; the log:\n%s", err, &log)
			}
		})
	}
}
