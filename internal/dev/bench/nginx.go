package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

const gatewayExamples = "examples/gateways/"

// nginxConfig has one process, which serves a small image. The visitor's address is in X-Real-IP.
const nginxConfig = `
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
	access_log off; keepalive_requests 1000000;
	client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
	set_real_ip_from 127.0.0.1;
	%s
	server {
		%s
		listen %s;
		location / { empty_gif; }
	}
}`

// behindNginx measures a site with no limit, with nginx's own, and with the shipped files.
func behindNginx(l *lab) string {
	const calls = 30_000
	contenders := []contender{
		l.nginx("", "").named("No limit"),
		l.nginx("limit_req_zone $binary_remote_addr zone=ip:16m rate=60r/m;", "limit_req zone=ip burst=59 nodelay; limit_req_status 429;").named("`limit_req`"),
		l.nginxAsking(freeAddr(), nil).named("cellproxy embedded, over TCP"),
		l.nginxAsking("unix:"+filepath.Join(l.dir, "embedded.sock"), nil).named("cellproxy embedded, over a Unix socket"),
		l.nginxAsking(freeAddr(), l.redis()).named("cellproxy on Redis, over TCP"),
		l.nginxAsking("unix:"+filepath.Join(l.dir, "redis.sock"), l.redis()).named("cellproxy on Redis, over a Unix socket"),
	}
	for _, c := range contenders[1:] {
		if !deniesAFlood(c) {
			check(fmt.Errorf("%s let a flood from one address through", c.name))
		}
	}
	all := l.alternate(contenders, func(c contender) sample {
		decided, spent := allowedByAuth(c), c.front.cpu()
		s := measureAsIs(c, calls, func() sample { return closedLoop(c.front.addr, calls, newVisitor) })
		s.nginxCPU = micros(c.front.cpu()-spent) / calls
		// The snippet also answers 200 when it cannot reach cellproxy.
		if decided = allowedByAuth(c) - decided; c.proxy != nil && decided != calls {
			check(fmt.Errorf("%s decided %.0f of %d requests", c.name, decided, calls))
		}
		return s
	})
	t := newTable("nginx, 50 connections", "A second", "Ratio", "p99", "nginx's CPU", "Proxy CPU", "Redis CPU")
	for i, s := range all {
		t.row(contenders[i].name, s.of(rate).thousands(), s.over(all[0], rate).ratio(), s.of(p99).micros(),
			s.of(nginxCPU).micros(), s.of(proxyCPU).micros(), s.of(redisCPU).micros())
	}
	return t.String() + "\nThe Unix socket serves " + all[3].over(all[2], rate).ratio() + " as many requests as TCP on the embedded store, and " +
		all[5].over(all[4], rate).ratio() + " on Redis.\n"
}

// nginx starts with some lines in its http block, and some in its server block.
func (l *lab) nginx(inHTTP, inServer string) contender {
	addr, dir := freeAddr(), must(os.MkdirTemp(l.dir, ""))
	file := filepath.Join(dir, "nginx.conf")
	check(os.WriteFile(file, fmt.Appendf(nil, nginxConfig, inHTTP, inServer, addr), 0o600))
	return contender{front: l.start(addr, "nginx", "-e", "stderr", "-p", dir, "-c", file)}
}

// nginxAsking runs the shipped files, before a proxy that serves /auth at addr. With no Redis, that has the embedded store.
func (l *lab) nginxAsking(addr string, r *server) contender {
	args := []string{"--rules", must(filepath.Abs(gatewayExamples + "site.yaml")), "--http", addr}
	var stores []*server
	if r != nil {
		args, stores = append(args, "--upstream", r.addr), []*server{r}
	}
	proxy := l.proxy(args...)
	shipped := func(name string) string { return string(must(os.ReadFile(gatewayExamples + "nginx/" + name))) }
	addresses := strings.NewReplacer("unix:/run/cellproxy/http.sock", addr, "127.0.0.1:9380", proxy.metrics)
	c := l.nginx(addresses.Replace(shipped("conf.d/cellproxy.conf")), shipped("snippets/cellproxy.conf"))
	c.proxy, c.redis = proxy, stores
	return c
}

const visit = "GET / HTTP/1.1\r\nHost: example.com\r\nX-Real-IP: "

func newVisitor(conn net.Conn) caller {
	client := newHTTPClient(conn)
	return func(i int) error { return client.expectOK(visit, addresses[i%manyKeys], "\r\n\r\n") }
}

func deniesAFlood(c contender) bool {
	conn := must(net.Dial("tcp", c.front.addr))
	defer func() { _ = conn.Close() }()
	client := newHTTPClient(conn)
	for range 200 {
		if must(client.do(visit, "192.0.2.1\r\n\r\n")) == http.StatusTooManyRequests {
			return true
		}
	}
	return false
}

func allowedByAuth(c contender) float64 {
	if c.proxy == nil {
		return 0
	}
	source := "memory"
	if len(c.redis) > 0 {
		source = "redis"
	}
	return c.proxy.metric(`cellproxy_decisions_total\{command="auth",outcome="allowed",source="` + source + `"\}`)
}
