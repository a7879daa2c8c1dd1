package httpproxy

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/proxy"
)

const plenty = `{domain: d, sources: {ip: client, account: header X-Account}, descriptors: [
	{key: ip, rate_limit: {unit: year, requests_per_unit: 1000}}, {key: account, rate_limit: {unit: year, requests_per_unit: 500}}]}`

// send writes to a server as it is, and returns the connection and what comes back.
func send(t *testing.T, url, text string) (net.Conn, *bufio.Reader) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	fmt.Fprint(conn, text)
	return conn, bufio.NewReader(conn)
}

// mirror describes a request, in a response with no type and with a trailer.
func mirror(w http.ResponseWriter, r *http.Request) {
	sum := sha256.New()
	_, err := io.Copy(sum, r.Body)
	for _, name := range []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "Connection"} {
		w.Header()["Saw-"+name] = r.Header[name]
		delete(r.Header, name)
	}
	w.Header()["Content-Type"], w.Header()["Set-Cookie"] = nil, []string{"a=" + strings.Repeat("1", 8000), "b=2"}
	w.Header().Set("Trailer", "X-Sum")
	fmt.Fprintln(w, r.Method, r.Host, r.RequestURI, r.Header, r.ContentLength, r.Trailer, err)
	w.Header().Set("X-Sum", fmt.Sprintf("%x", sum.Sum(nil)))
}

func describe(response *http.Response) string {
	body, err := io.ReadAll(response.Body)
	h := response.Header
	return fmt.Sprintln(response.StatusCode, h["Content-Type"], h["Set-Cookie"], string(body), err, response.Trailer)
}

func TestRequestsAndResponsesPassAsTheyDoDirectly(t *testing.T) {
	backend := startBackend(t, mirror)
	s := startBefore(t, plenty, proxy.Config{}, backend.URL)
	const rest = " HTTP/1.1\r\nHost: Shop.example:8443\r\n"
	for _, request := range []string{
		"GET /" + rest + "Cookie: " + strings.Repeat("c", 30_000) + "\r\nAccept-Encoding: br\r\nRange: bytes=0-1\r\nA_b: 1\r\nX-Twice: 1\r\nX-Twice: 2\r\n\r\n",
		"GET /a%2fb/../%7Ec//{d}|\"e\"#f;g\xff?x=%zz;y&&z=#" + rest + "\r\n",
		"GET //a/./%2Fb?" + rest + "\r\n",
		"GET /healthz" + rest + "\r\n",
		"OPTIONS /metrics" + rest + "\r\n",
		"GET /" + rest + "Connection: X-Account\r\nX-Account: ada\r\n\r\n",
		"PUT /" + rest + "Content-Length: 5000000\r\n\r\n" + strings.Repeat("u", 5_000_000),
		"POST /" + rest + "Transfer-Encoding: chunked\r\nTrailer: X-Check\r\n\r\n2\r\nhi\r\n0\r\nX-Check: 7\r\n\r\n",
	} {
		_, direct := send(t, backend.URL, request)
		_, proxied := send(t, s.url, request)
		if want, got := describe(readResponse(t, direct)), describe(readResponse(t, proxied)); got != want || !strings.HasPrefix(got, "200") {
			t.Errorf("%.100q\n got %.300s\nwant %.300s", request, got[max(0, len(got)-300):], want[max(0, len(want)-300):])
		}
	}
}

func TestExpectContinue(t *testing.T) {
	s := start(t, strings.Replace(plenty, "1000", "2", 1), proxy.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/unwanted" {
			w.WriteHeader(http.StatusRequestEntityTooLarge)
			return
		}
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	})
	const rest = " HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n"
	conn, in := send(t, s.url, "POST /"+rest)
	if got := readResponse(t, in); got.StatusCode != 100 {
		t.Fatalf("got %+v", got)
	}
	fmt.Fprint(conn, "body")
	got := readResponse(t, in)
	if body, _ := io.ReadAll(got.Body); string(body) != "body" || fmt.Sprint(got.Header["X-Ratelimit-Remaining"]) != "[1]" {
		t.Errorf("got %+v with %q", got, body)
	}
	for _, want := range []int{413, 429} {
		if _, in := send(t, s.url, "POST /unwanted"+rest); readResponse(t, in).StatusCode != want {
			t.Errorf("an upload that is refused with %d was asked for", want)
		}
	}
}

func TestAResponseCanBeginDuringItsUpload(t *testing.T) {
	s := start(t, plenty, proxy.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		for lines := bufio.NewScanner(r.Body); lines.Scan(); w.(http.Flusher).Flush() {
			fmt.Fprintln(w, lines.Text())
		}
	})
	conn, in := send(t, s.url, "POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\n\r\n")
	response := readResponse(t, in)
	fmt.Fprint(conn, "2\r\nb\n\r\n0\r\n\r\n")
	if body, err := io.ReadAll(response.Body); string(body) != "a\nb\n" || err != nil {
		t.Errorf("got %q and %v", body, err)
	}
}

func TestOnlyATrustedProxyDescribesItsClient(t *testing.T) {
	headers := []string{"X-Forwarded-For", "192.0.2.1", "X-Forwarded-Proto", "https", "X-Real-IP", "192.0.2.1", "X_Forwarded_For", "192.0.2.1", "X_account", "ada"}
	for trusted, client := range map[string]string{"": "192.0.2.1", "10.0.0.0/8": "127.0.0.1"} {
		s := start(t, plenty, proxy.Config{TrustedProxies: trusted}, mirror)
		got, believed := s.get("/", headers...), trusted == ""
		if got.Header.Get("Saw-X-Forwarded-For") != client || (got.Header.Get("Saw-X-Forwarded-Proto") == "https") != believed ||
			strings.Contains(got.Body, "X-Real-Ip") != believed || strings.Contains(got.Body, "_") {
			t.Errorf("trusting %q: %+v", trusted, got)
		}
		harness.Dial(t, s.Address).Expect("EXISTS cl:fixed:d:ip="+client, "1", "DBSIZE", "1")
	}
}

func TestNoTunnelCarriesRequestsPastTheRules(t *testing.T) {
	s := start(t, plenty, proxy.Config{}, mirror)
	for _, protocols := range []string{"h2c", "websocket, h2c", "TLS/1.2"} {
		if got := s.get("/", "Connection", "Upgrade, HTTP2-Settings", "Upgrade", protocols, "HTTP2-Settings", "AA"); got.Status != 200 || strings.Contains(got.Body, "Upgrade") {
			t.Errorf("%s: %+v", protocols, got)
		}
	}
	for _, line := range []string{"CONNECT 127.0.0.1:1", "GET a:http://127.0.0.1/login"} {
		if _, in := send(t, s.url, line+" HTTP/1.1\r\nHost: h\r\n\r\n"); readResponse(t, in).StatusCode != 400 {
			t.Errorf("%s is not refused", line)
		}
	}
}

func TestHTTP2(t *testing.T) {
	backend, ca := startBackend(t, mirror), testredis.NewCA(t)
	cert := ca.Issue(t, "proxy")
	_, withTLS := startProcess(t, plenty, backend.URL, "--tls-cert", cert.CertFile, "--tls-key", cert.KeyFile)
	transport := &http.Transport{TLSClientConfig: ca.ClientConfig(), Protocols: new(http.Protocols)}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetHTTP2(true)
	transport.Protocols.SetUnencryptedHTTP2(true)
	for _, url := range []string{startBefore(t, plenty, proxy.Config{}, backend.URL).url, strings.Replace(withTLS, "http", "https", 1)} {
		response, err := (&http.Client{Transport: transport}).Post(url+"/a%2Fb", "text/plain", strings.NewReader(""))
		if err != nil {
			t.Fatal(err)
		}
		if got := describe(response); response.ProtoMajor != 2 || !strings.Contains(got, " /a%2Fb ") || !strings.Contains(got, "X-Sum:[e3b0c442") {
			t.Errorf("%s over %s: %.100s", url, response.Proto, got)
		}
		if response, err := (&http.Client{Transport: transport}).Get(url + "/?user=ada x"); err != nil || response.StatusCode != 400 {
			t.Errorf("a target with a space got %+v, %v", response, err)
		}
	}
}

func TestGRPCReachesABackendOnAUnixSocket(t *testing.T) {
	path := filepath.Join(harness.ShortTempDir(t), "s")
	listener, err := net.Listen("unix", path)
	if err != nil {
		t.Fatal(err)
	}
	backend := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(backend, health.NewServer())
	go func() { _ = backend.Serve(listener) }()
	defer backend.Stop()
	s := startBefore(t, plenty, proxy.Config{}, "unix:"+path)
	client := grpc_health_v1.NewHealthClient(harness.DialGRPC(t, s.HTTPProxyAddr().String()))
	if reply, err := client.Check(t.Context(), nil); reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Error(reply, err)
	}
	if _, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "other"}); !strings.Contains(fmt.Sprint(err), "NotFound") {
		t.Error(err)
	}
}

func TestAnHTTPSBackendIsVerified(t *testing.T) {
	ca, backend := testredis.NewCA(t), httptest.NewUnstartedServer(http.HandlerFunc(mirror))
	backend.TLS = ca.ServerConfig(t, "127.0.0.1")
	backend.StartTLS()
	defer backend.Close()
	if got := startBefore(t, plenty, proxy.Config{}, backend.URL).get("/"); got.Status != 502 {
		t.Errorf("with an unknown authority: %+v", got)
	}
	t.Setenv("SSL_CERT_FILE", ca.File)
	_, url := startProcess(t, plenty, backend.URL)
	if got := harness.Fetch(t, http.MethodGet, url, ""); got.Status != 200 && runtime.GOOS == "linux" {
		t.Errorf("got %d, %s", got.Status, got.Body)
	}
}

func TestADeadBackendIs502AndCostsNothing(t *testing.T) {
	s := startBefore(t, budget(tokens), proxy.Config{CORSOrigins: "*"}, "unix:"+filepath.Join(harness.ShortTempDir(t), "none"))
	if got := s.get("/", "Origin", "https://a.example"); got.Status != 502 || got.Header.Get("Access-Control-Allow-Origin") != "*" || s.Metric("cellproxy_backend_errors_total") != 1 {
		t.Errorf("got %+v", got)
	}
	s.expectCharged(0, 0)
}

func TestBadSettingsNameTheirRemedy(t *testing.T) {
	rules, own := harness.FileHolding(t, "rules.yaml", plenty+"\n---\n"+strings.Replace(plenty, "domain: d", "domain: e", 1)), testredis.FreeAddr(t)
	door := "--rules " + rules + " --http-proxy " + own
	socket := "unix:" + filepath.Join(t.TempDir(), "s")
	for args, want := range map[string]string{
		door + " --domain d --http-proxy " + socket + " --backend " + socket: "own address",
		"--http-proxy " + own:                                      "with --rules",
		"--backend http://127.0.0.1:1":                             "with --http-proxy",
		door:                                                       "name one with --backend",
		door + " --backend localhost:3000":                         "write http://HOST:PORT",
		door + " --backend http://127.0.0.1:1/v1":                  "write http://127.0.0.1:1",
		door + " --backend http://a:secret@127.0.0.1:1":            "--backend has a user",
		door + " --backend unix:s":                                 `set --domain to one of ["d" "e"]`,
		door + " --backend unix:s --cors-origins app.example":      "such as https://app.example",
		door + " --domain d --backend http://" + own:               "own address",
		door + " --backend unix:s --rules " + harness.ExampleRules: "add sources",
	} {
		if status, output := harness.RunToEnd(t, []string{"CELLPROXY_LISTEN=127.0.0.1:0"}, strings.Fields(args)...); status == 0 || !strings.Contains(output, want) {
			t.Errorf("%s: exit %d, %s", args, status, output)
		}
	}
}

func TestStartUpSaysWhichDoorsSeeNoResponse(t *testing.T) {
	const warning = "only --http-proxy sees responses"
	alone, withAuth := start(t, streams, proxy.Config{}, mirror), start(t, streams, proxy.Config{HTTP: "127.0.0.1:0"}, mirror)
	if strings.Contains(alone.Logs.String(), warning) || !strings.Contains(withAuth.Logs.String(), warning) {
		t.Errorf("alone:\n%s\nwith /auth:\n%s", alone.Logs, withAuth.Logs)
	}
	_, output := harness.RunToEnd(t, []string{"CELLPROXY_LISTEN=" + alone.Address}, "explain", "d", "k=all")
	if !strings.Contains(output, "other doors charge only its before, 100") || !strings.Contains(output, "other doors skip it") {
		t.Errorf("explain says:\n%s", output)
	}
}
