package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/cellproxy/cellproxy/internal/certs"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/engine/meter"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

const testRules = `
domain: d
sources: {k: header Authorization}
descriptors:
  - {key: k, rate_limit: {unit: year, requests_per_unit: 100}}
  - {key: trial, shadow_mode: true, rate_limit: {unit: year, requests_per_unit: 100}}
`

// A fixture is a server on loopback, with the embedded store.
type fixture struct {
	*Server
	t                  testing.TB
	grpcAddr, httpAddr string
	clientTLS          *tls.Config
	warnings           *sync.Map // has each message as a key
}

// fromAfar makes loopback connections seem to come from another host.
type fromAfar struct{ net.Listener }

type distantConn struct{ net.Conn }

func (l fromAfar) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return distantConn{conn}, err
}

func (distantConn) RemoteAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

// start calls hold, if it is not nil, before each decision. The store is config.Engine, if that is set.
func start(t testing.TB, config Config, distant bool, hold func()) *fixture {
	path := filepath.Join(t.TempDir(), "rules.yaml")
	err := os.WriteFile(path, []byte(testRules), 0o600)
	if err == nil {
		config.Rules, err = rules.Options{}.Open(path, nil, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
	store := cmp.Or[engine.Store](config.Engine, memory.New(1000))
	config.Metrics = metrics.New(func() float64 { return 0 })
	config.Engine = &chain.Chain{Meter: meter.New(config.Metrics, Doors), Store: engine.StoreFunc(func(r *engine.Request) {
		if hold != nil {
			hold()
		}
		store.Decide(r)
	})}
	config.Identity, config.Ready = func() engine.Identity { return engine.Identity{} }, func() bool { return true }
	warnings := new(sync.Map)
	config.WarnRarely = func(_, message string, _ ...any) { warnings.Store(message, true) }
	if config.MaxClients == 0 {
		config.MaxClients = 100
	}
	var listeners [2]net.Listener
	for i := range listeners {
		if listeners[i], err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
		if distant {
			listeners[i] = fromAfar{listeners[i]}
		}
	}
	f := &fixture{Server: Start(config, listeners[0], listeners[1]), t: t, warnings: warnings, grpcAddr: listeners[0].Addr().String(), httpAddr: listeners[1].Addr().String()}
	t.Cleanup(func() {
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = f.Shutdown(ended, func() {})
	})
	return f
}

func (f *fixture) dial() *grpc.ClientConn {
	security := insecure.NewCredentials()
	if f.clientTLS != nil {
		security = credentials.NewTLS(f.clientTLS)
	}
	conn, err := grpc.NewClient(f.grpcAddr, grpc.WithTransportCredentials(security))
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func requestFor(value string) *rls.RateLimitRequest {
	return &rls.RateLimitRequest{Domain: "d", Descriptors: []*common.RateLimitDescriptor{{Entries: []*common.RateLimitDescriptor_Entry{{Key: "k", Value: value}}}}}
}

// call takes metadata as names and values in turn.
func (f *fixture) call(request *rls.RateLimitRequest, pairs ...string) error {
	_, err := rls.NewRateLimitServiceClient(f.dial()).ShouldRateLimit(metadata.AppendToOutgoingContext(f.t.Context(), pairs...), request)
	return err
}

// refused counts a door's requests that came to no store.
func (f *fixture) refused(door string) int64 {
	return metrics.Count(f.Metrics.Decisions.WithLabelValues(door, "error", "none"))
}

func (f *fixture) checkHealth(name string) healthpb.HealthCheckResponse_ServingStatus {
	response, _ := healthpb.NewHealthClient(f.dial()).Check(f.t.Context(), &healthpb.HealthCheckRequest{Service: name})
	return response.GetStatus()
}

// post returns the status 0 if the request fails.
func (f *fixture) post(path, body string, pairs ...string) (code int, header http.Header, text string) {
	scheme := "http://"
	if f.clientTLS != nil {
		scheme = "https://"
	}
	request, _ := http.NewRequest(http.MethodPost, scheme+f.httpAddr+path, strings.NewReader(body))
	for i := 0; i < len(pairs); i += 2 {
		request.Header.Set(pairs[i], pairs[i+1])
	}
	transport := &http.Transport{TLSClientConfig: f.clientTLS}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	raw, _ := io.ReadAll(response.Body)
	return response.StatusCode, response.Header, string(raw)
}

func TestProtectedMode(t *testing.T) {
	ca := testredis.NewCA(t)
	own := ca.Issue(t, "cellproxy")
	serverTLS := func(clientCA string) *tls.Config {
		config, err := certs.Server(certs.Files{Cert: own.CertFile, Key: own.KeyFile, CA: clientCA}, slog.Default())
		if err != nil {
			t.Fatal(err)
		}
		return config
	}
	const served, noHandshake = "", "handshake"
	for name, c := range map[string]struct {
		config               Config
		local                bool
		serverTLS, clientTLS *tls.Config
		authorization, want  string
	}{
		"loopback":                  {local: true, want: served},
		"loopback needs no token":   {config: Config{Token: "t"}, local: true, want: served},
		"another host":              {want: "protected mode"},
		"a token that is not set":   {authorization: "Bearer x", want: "protected mode"},
		"unprotected":               {config: Config{Unprotected: true}, want: served},
		"the token":                 {config: Config{Token: "t"}, authorization: "bearer t", want: served},
		"no token":                  {config: Config{Token: "t"}, want: "token is missing or wrong"},
		"a wrong token":             {config: Config{Token: "t"}, authorization: "Bearer tt", want: "token is missing or wrong"},
		"another scheme":            {config: Config{Token: "t"}, authorization: "Basic t", want: "token is missing or wrong"},
		"unprotected, with a token": {config: Config{Token: "t", Unprotected: true}, want: "token is missing or wrong"},
		"TLS alone":                 {serverTLS: serverTLS(""), clientTLS: ca.ClientConfig(), want: "protected mode"},
		"TLS and the token":         {config: Config{Token: "t"}, serverTLS: serverTLS(""), clientTLS: ca.ClientConfig(), authorization: "Bearer t", want: served},
		"a certificate":             {serverTLS: serverTLS(ca.File), clientTLS: ca.ClientConfig(ca.Issue(t, "envoy")), want: served},
		"no certificate":            {serverTLS: serverTLS(ca.File), clientTLS: ca.ClientConfig(), want: noHandshake},
		"a stranger's certificate":  {serverTLS: serverTLS(ca.File), clientTLS: ca.ClientConfig(testredis.NewCA(t).Issue(t, "envoy")), want: noHandshake},
	} {
		t.Run(name, func(t *testing.T) {
			c.config.GRPCTLS, c.config.HTTPTLS = c.serverTLS, c.serverTLS
			f := start(t, c.config, !c.local, nil)
			f.clientTLS = c.clientTLS
			wantCode, wantStatus, wantText := codes.Unauthenticated, http.StatusUnauthorized, c.want
			switch c.want {
			case served:
				wantCode, wantStatus = codes.OK, http.StatusOK
			case noHandshake:
				wantCode, wantStatus, wantText = codes.Unavailable, 0, ""
			}
			if got := status.Convert(f.call(requestFor("a"), "authorization", c.authorization)); got.Code() != wantCode || !strings.Contains(got.Message(), wantText) {
				t.Errorf("gRPC: %v", got)
			}
			for _, path := range []string{"/json", "/auth/d", "/auth-403/d"} {
				if code, _, text := f.post(path, protojson.Format(requestFor("a")), "Authorization", c.authorization); code != wantStatus || !strings.Contains(text, wantText) {
					t.Errorf("%s: %d %s", path, code, text)
				}
			}
			if code, _, _ := f.post("/healthcheck", ""); c.want != noHandshake && (code != http.StatusOK || f.checkHealth("") != healthpb.HealthCheckResponse_SERVING) {
				t.Errorf("a prober was refused: %d", code)
			}
		})
	}
}

func TestIstiosSidecarSpeaksForAnotherHost(t *testing.T) {
	f := start(t, Config{Token: "t"}, false, nil)
	for peer, local := range map[string]bool{"127.0.0.1:1": true, "[::1]:1": true, "127.0.0.6:1": false, "[::ffff:127.0.0.6]:1": false, "[::6]:1": false} {
		if err := f.admit(peer, nil, ""); (err == nil) != local {
			t.Errorf("%s: %v", peer, err)
		}
	}
}

func TestTheTokenIsNoPartOfAKey(t *testing.T) {
	f := start(t, Config{Token: "t"}, true, nil)
	if code, header, _ := f.post("/auth/d", "", "Authorization", "Bearer t"); code != 200 || header.Get("X-RateLimit-Limit") != "" {
		t.Errorf("the token was taken for a client's: %d %v", code, header)
	}
	if code, header, _ := f.post("/auth/d", "", "Authorization", "Bearer theirs", tokenHeader, "t"); code != 200 || header.Get("X-RateLimit-Remaining") != "99" {
		t.Errorf("the client's own header was lost: %d %v", code, header)
	}
}

func TestShutdownFailsTheHealthChecksAndThenDrains(t *testing.T) {
	arrived, release := make(chan struct{}, 2), make(chan struct{})
	f := start(t, Config{Timeout: time.Minute}, false, func() { arrived <- struct{}{}; <-release })
	watch, err := healthpb.NewHealthClient(f.dial()).Watch(t.Context(), &healthpb.HealthCheckRequest{Service: "ratelimit"})
	if err != nil {
		t.Fatal(err)
	}
	if first, err := watch.Recv(); first.GetStatus() != healthpb.HealthCheckResponse_SERVING {
		t.Fatal(first, err)
	}

	f.Leave()
	if next, err := watch.Recv(); next.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Error(next, err)
	}
	if code, _, _ := f.post("/healthcheck", ""); code != http.StatusInternalServerError {
		t.Errorf("/healthcheck gave %d", code)
	}
	answered := make(chan bool, 2)
	go func() { answered <- f.call(requestFor("a")) == nil }()
	go func() { code, _, _ := f.post("/auth/d", "", "Authorization", "a"); answered <- code == 200 }()
	<-arrived
	<-arrived

	done := make(chan error)
	go func() { done <- f.Shutdown(context.Background(), func() {}) }()
	for _, addr := range []string{f.grpcAddr, f.httpAddr} {
		for conn, err := net.Dial("tcp", addr); err == nil; conn, err = net.Dial("tcp", addr) {
			_ = conn.Close()
			time.Sleep(time.Millisecond)
		}
	}
	close(release)
	for range 2 {
		if !<-answered {
			t.Error("a call in flight was lost")
		}
	}
	if err := <-done; err != nil {
		t.Error(err)
	}
}
