package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

const (
	oneLimit  = "{domain: site, sources: {ip: client}, descriptors: [{key: ip, rate_limit: {algorithm: gcra, unit: minute, requests_per_unit: 60}}]}"
	withACost = `{domain: site, sources: {ip: client}, costs: {tokens: {before: 1000, after: json usage.total_tokens}}, descriptors: [{key: ip, rate_limits: [
		{name: calls, algorithm: gcra, unit: minute, requests_per_unit: 60}, {name: tokens, unit: year, requests_per_unit: 100000, cost: tokens}]}]}`
	withPermits = `{domain: site, sources: {ip: client}, costs: {tokens: {before: 1000, after: json usage.total_tokens}}, descriptors: [{key: ip, rate_limits: [
		{name: streams, concurrent: 4}, {name: tokens, unit: year, requests_per_unit: 100000, cost: tokens}]}]}`

	completion = `{"id":"c1","choices":[{"index":0,"message":{"role":"assistant","content":"Limits can see responses."}}],"usage":{"total_tokens":42}}`
)

// httpProxy compares --http-proxy with the ReverseProxy that it is built on, and with Caddy asking /auth.
func httpProxy(l *lab) string {
	const calls = 30_000
	backend := l.nginxAnswering(completion)
	bare := l.peerProcess("proxy", backend)
	contenders := []contender{
		{name: "A bare ReverseProxy", front: bare, proxy: bare},
		l.caddyAsking(backend).named("Caddy, asking `/auth`"),
		l.httpProxy(oneLimit, backend).named("`--http-proxy`"),
		l.httpProxy(withACost, backend).named("`--http-proxy`, with a `json` cost too"),
	}
	all := l.alternate(contenders, func(c contender) sample {
		if c.redis == nil {
			return measureAsIs(c, calls, func() sample { return closedLoop(c.front.addr, calls, newForwardedVisitor) })
		}
		s := l.measure(c, calls, func() sample { return closedLoop(c.front.addr, calls, newForwardedVisitor) })
		if keys := must(c.redis[0].client.DBSize(l.ctx).Result()); keys == 0 {
			check(fmt.Errorf("%s counted nothing", c.name))
		}
		return s
	})
	if settled := contenders[3].proxy.metric(`cellproxy_settlements_total\{cost="tokens",domain="site",outcome="settled"\}`); int(settled) != calls*l.rounds {
		check(fmt.Errorf("%.0f of %d requests were settled", settled, calls*l.rounds))
	}
	t := newTable("50 connections", "A second", "To the bare one", "To Caddy", "p99", "Proxies' CPU", "Redis CPU")
	for i, s := range all {
		t.row(contenders[i].name, s.of(rate).thousands(), s.over(all[0], rate).ratio(), s.over(all[1], rate).ratio(), s.of(p99).micros(),
			s.of(proxyCPU).micros(), s.of(redisCPU).micros())
	}
	l.stopAll()
	return t.String() + fmt.Sprintf("\nEach of 5,000 open streams, with a permit and a `json` cost, takes %.0f KB of resident memory.\n", l.bytesPerStream(5000)/1000)
}

func newForwardedVisitor(conn net.Conn) caller {
	client := newHTTPClient(conn)
	return func(i int) error { return client.expectOK(forwardedVisit, addresses[i%manyKeys], "\r\n\r\n") }
}

const forwardedVisit = "GET / HTTP/1.1\r\nHost: example.com\r\nX-Forwarded-For: "

// nginxAnswering returns the URL of a backend that costs next to nothing.
func (l *lab) nginxAnswering(json string) string {
	return "http://" + l.nginx("", "default_type application/json; return 200 '"+json+"';").front.addr
}

func (l *lab) saveRules(text string) string {
	file := filepath.Join(must(os.MkdirTemp(l.dir, "")), "rules.yaml")
	check(os.WriteFile(file, []byte(text), 0o600))
	return file
}

func (l *lab) httpProxy(rules, backend string) contender {
	r := l.redis()
	p := l.proxy("--upstream", r.addr, "--rules", l.saveRules(rules), "--backend", backend, "--http-proxy", anyAddr)
	return contender{front: &server{addr: p.http}, proxy: p, redis: []*server{r}}
}

// caddyAsking runs the shipped file. It believes X-Forwarded-For, and keeps its connections, as --http-proxy does.
func (l *lab) caddyAsking(backend string) contender {
	r, addr, dir := l.redis(), freeAddr(), must(os.MkdirTemp(l.dir, ""))
	p := l.proxy("--upstream", r.addr, "--rules", l.saveRules(oneLimit), "--http", anyAddr)
	const tuning = " {\ntrusted_proxies 127.0.0.1\ntransport http {\nkeepalive_idle_conns_per_host 64\n}\n"
	site := strings.NewReplacer("127.0.0.1:8380 {", p.http+tuning, "127.0.0.1:3000", backend+tuning+"}", ":8000", ":"+port(addr)).
		Replace(string(must(os.ReadFile(gatewayExamples + "Caddyfile"))))
	file := filepath.Join(dir, "Caddyfile")
	check(os.WriteFile(file, []byte("{\nadmin off\ndefault_bind 127.0.0.1\n}\n"+site), 0o600))
	caddy := l.start(addr, "env", "HOME="+dir, "XDG_CONFIG_HOME="+dir, "XDG_DATA_HOME="+dir, "caddy", "run", "--config", file)
	return contender{front: caddy, proxy: p, sidecars: []*server{caddy}, redis: []*server{r}}
}

// bytesPerStream opens streams, each as far as its first event.
func (l *lab) bytesPerStream(streams int) float64 {
	c := l.httpProxy(withPermits, "http://"+l.peerProcess("events", "").addr)
	before := c.proxy.resident()
	for i := range streams {
		conn := must(net.Dial("tcp", c.front.addr))
		defer func() { _ = conn.Close() }()
		must(io.WriteString(conn, forwardedVisit+addresses[i]+"\r\n\r\n"))
		response := must(http.ReadResponse(bufio.NewReader(conn), nil))
		if response.StatusCode != http.StatusOK {
			check(fmt.Errorf("stream %d got %s: raise the limit on open files", i+1, response.Status))
		}
		must(io.ReadFull(response.Body, make([]byte, len(completion))))
	}
	return (c.proxy.resident() - before) / float64(streams)
}

// peerProcess runs this program as one of servePeer's servers.
func (l *lab) peerProcess(kind, backend string) *server {
	addr := freeAddr()
	return l.start(addr, must(os.Executable()), peerCommand, kind, addr, backend)
}

const peerCommand = "serve-peer"

// servePeer serves a stream of events that never ends, or a ReverseProxy that keeps its connections and its buffers.
func servePeer(kind, addr, backend string) error {
	if kind == "events" {
		return http.ListenAndServe(addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: %s\n\n", completion)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}))
	}
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(backend)))
	proxy.Transport, proxy.BufferPool = &http.Transport{MaxIdleConnsPerHost: 1024}, new(bufferPool)
	return http.ListenAndServe(addr, proxy)
}

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put(&buffer) }
