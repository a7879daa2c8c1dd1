package httpproxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/metrics"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

const patience, longEnough = 1200 * time.Millisecond, 30 * time.Second

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start serves a test that runs beside the others. /denied is.
func start(t *testing.T, maxClients int, handler http.HandlerFunc) (s *Server, addr string) {
	t.Parallel()
	backend, path := httptest.NewServer(handler), filepath.Join(t.TempDir(), "rules.yaml")
	t.Cleanup(backend.Close)
	text := "{domain: d, sources: {path: path}, descriptors: [{key: path, value: /denied, rate_limit: {unit: day, requests_per_unit: 0}}]}"
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	s = Start(Config{
		Backend: must(NewBackend(backend.URL)), Rules: must(rules.Options{}.Open(path, nil, nil)), Domain: "d",
		Engine: &chain.Chain{Store: memory.New(10)}, Identity: func() engine.Identity { return engine.Identity{} },
		MaxClients: maxClients, Patience: patience, Metrics: metrics.New(nil), WarnRarely: func(string, string, ...any) {},
	}, listener)
	t.Cleanup(func() { _ = s.Shutdown(t.Context()) })
	return s, listener.Addr().String()
}

func send(t *testing.T, addr, text string) net.Conn {
	conn := must(net.Dial("tcp", addr))
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(longEnough))
	fmt.Fprint(conn, text)
	return conn
}

func clientOfHTTP2(t *testing.T) *http.Client {
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

func TestAClientThatStopsSendingIsClosed(t *testing.T) {
	_, addr := start(t, 10, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/early" {
			w.Header().Set("Connection", "close")
		} else {
			_, _ = io.ReadAll(r.Body)
		}
	})
	const halfABody = " HTTP/1.1\r\nHost: h\r\nContent-Length: 8\r\n\r\nhalf"
	wants := map[net.Conn]string{}
	for request, want := range map[string]string{
		"":                           "",
		"GET / HTTP/1.1\r\nA: b\r\n": "",
		"GET / HTTP/1.1\r\nHost: h\r\nA: " + strings.Repeat("a", 2*maxHeaderBytes): "HTTP/1.1 431",
		"POST /" + halfABody:       "HTTP/1.1 408",
		"POST /denied" + halfABody: "HTTP/1.1 429",
		"POST /early" + halfABody:  "HTTP/1.1 200",
		"POST / HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\nno chunk\r\n": "HTTP/1.1 400",
	} {
		wants[send(t, addr, request)] = want
	}
	for conn, want := range wants {
		if got, err := io.ReadAll(conn); os.IsTimeout(err) || !strings.HasPrefix(string(got), want) {
			t.Errorf("got %q and %v, want %s", got, err, want)
		}
	}
}

func TestAClientThatStopsReadingIsCutOff(t *testing.T) {
	ended := make(chan bool, 2)
	_, addr := start(t, 10, func(w http.ResponseWriter, _ *http.Request) {
		for piece := make([]byte, 1<<20); ; {
			if _, err := w.Write(piece); err != nil {
				ended <- true
				return
			}
		}
	})
	send(t, addr, "GET / HTTP/1.1\r\nHost: h\r\n\r\n")
	defer must(clientOfHTTP2(t).Get("http://" + addr)).Body.Close()
	for range 2 {
		select {
		case <-ended:
		case <-time.After(longEnough):
			t.Fatal("the backend is still kept waiting")
		}
	}
}

func TestAQuietStreamHasNoTimeLimit(t *testing.T) {
	_, addr := start(t, 10, func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		time.Sleep(patience * 3 / 2)
		fmt.Fprint(w, "late")
	})
	for _, response := range []*http.Response{
		must(clientOfHTTP2(t).Post("http://"+addr, "", strings.NewReader("body"))),
		must(http.ReadResponse(bufio.NewReader(send(t, addr, "POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 4\r\n\r\nbody")), nil)),
	} {
		if body, err := io.ReadAll(response.Body); string(body) != "late" {
			t.Errorf("%s: got %q and %v", response.Proto, body, err)
		}
	}
}

func TestAnIdleWebSocketLastsUntilShutdown(t *testing.T) {
	s, addr := start(t, 10, websocket.Handler(func(conn *websocket.Conn) { _, _ = io.Copy(conn, conn) }).ServeHTTP)
	conn := must(websocket.Dial("ws://"+addr, "", "http://"+addr))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(longEnough))
	time.Sleep(patience * 6) // longer than every bound
	fmt.Fprint(conn, "still here")
	var echo string
	if err := websocket.Message.Receive(conn, &echo); echo != "still here" {
		t.Fatalf("got %q and %v", echo, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := s.Shutdown(ctx); err == nil {
		t.Error("Shutdown did not wait for it")
	}
	if err := websocket.Message.Receive(conn, &echo); err == nil || os.IsTimeout(err) {
		t.Errorf("after Shutdown: %v", err)
	}
}

func TestConnectionsAndRequestsAreCapped(t *testing.T) {
	_, addr := start(t, 1, func(w http.ResponseWriter, r *http.Request) {
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	client := clientOfHTTP2(t)
	defer must(client.Get("http://" + addr)).Body.Close()
	if second := must(client.Get("http://" + addr)); second.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("a second request on one connection got %d", second.StatusCode)
	}
	if got, _ := io.ReadAll(send(t, addr, "")); !strings.HasPrefix(string(got), "HTTP/1.1 503") {
		t.Errorf("a second connection got %q", got)
	}
}
