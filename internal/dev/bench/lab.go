package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/dev/forwarder"
)

// A lab starts servers, and stops them.
type lab struct {
	ctx        context.Context
	rounds     int
	write      bool
	dir        string
	module     string   // redis-cell's library, if it was named
	beside     []string // other cellproxy binaries
	servers    []*server
	forwarders []*forwarder.Forwarder

	comparison *table            // with the other binaries, in this section
	headlines  map[string]string // the README's rows, by title
}

// A server is a process that listens on loopback.
type server struct {
	cmd    *exec.Cmd
	addr   string
	client *redis.Client

	// These are cellproxy's.
	metrics, http string
	args          []string // as they were given to proxy
}

func (l *lab) build() {
	l.output("go", "build", "-o", filepath.Join(l.dir, "cellproxy"), "./cmd/cellproxy")
}

// output runs a command to its end.
func (l *lab) output(name string, args ...string) string {
	ctx, cancel := context.WithTimeout(l.ctx, 10*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, name, args...).CombinedOutput()
	if err != nil {
		check(fmt.Errorf("%s: %w: %.2000s", name, err, out))
	}
	return string(out)
}

func freeAddr() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}

func port(addr string) string { return addr[strings.LastIndexByte(addr, ':')+1:] }

func (l *lab) start(addr, name string, args ...string) *server {
	s := &server{cmd: exec.CommandContext(l.ctx, name, args...), addr: addr}
	s.cmd.Dir = must(os.MkdirTemp(l.dir, ""))
	check(s.cmd.Start())
	s.client = redis.NewClient(&redis.Options{Addr: addr, Protocol: 2, MaxRetries: -1, ReadTimeout: time.Minute})
	l.servers = append(l.servers, s)
	l.await(name+" listens", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return s
}

func (l *lab) await(what string, holds func() bool) {
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(20 * time.Millisecond) {
		if check(l.ctx.Err()); time.Now().After(deadline) {
			check(fmt.Errorf("it never came about that %s", what))
		}
	}
}

// stopFrom stops all servers but the first few.
func (l *lab) stopFrom(first int) {
	for _, s := range l.servers[first:] {
		_ = s.client.Close()
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
	}
	l.servers = l.servers[:first]
}

func (l *lab) stopAll() {
	l.stopFrom(0)
	for _, f := range l.forwarders {
		f.Close()
	}
	l.forwarders = nil
}

func (l *lab) redis(args ...string) *server {
	addr := freeAddr()
	return l.start(addr, "redis-server", append([]string{
		"--bind", "127.0.0.1", "--port", port(addr), "--save", "", "--maxclients", "12000", "--tcp-backlog", "4096",
	}, args...)...)
}

// anyAddr, after --http, stands for a free address.
const anyAddr = "ADDR"

// proxy runs with its defaults, and with metrics on.
func (l *lab) proxy(args ...string) *server {
	return l.proxyFrom(filepath.Join(l.dir, "cellproxy"), args...)
}

func (l *lab) proxyFrom(binary string, args ...string) *server {
	addr, metrics, httpAddr := freeAddr(), freeAddr(), freeAddr()
	all := append([]string{"--listen", addr, "--metrics", metrics}, args...)
	if i := slices.Index(all, anyAddr); i >= 0 {
		all[i] = httpAddr
	}
	s := l.start(addr, binary, all...)
	s.metrics, s.http, s.args = metrics, httpAddr, args
	return s
}

func (l *lab) haproxy(upstream string) *server {
	addr, file := freeAddr(), filepath.Join(l.dir, "haproxy.cfg")
	config := "defaults\n mode tcp\n timeout connect 5s\n timeout client 1m\n timeout server 1m\n" +
		"listen relay\n bind " + addr + "\n server redis " + upstream + "\n"
	check(os.WriteFile(file, []byte(config), 0o600))
	return l.start(addr, "haproxy", "-db", "-f", file)
}

// cpu is the time that all of a process's threads have run.
func (s *server) cpu() (sum time.Duration) {
	for _, file := range must(filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", s.cmd.Process.Pid))) {
		if text, err := os.ReadFile(file); err == nil {
			sum += time.Duration(must(strconv.ParseInt(strings.Fields(string(text))[0], 10, 64)))
		}
	}
	return sum
}

// resident is in bytes.
func (s *server) resident() float64 {
	return 1024 * number(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid)))), `VmRSS:\s+`)
}

// info returns the number after a pattern in a section of INFO.
func (s *server) info(section, before string) float64 {
	return number(must(s.client.Info(context.Background(), section).Result()), before)
}

func (s *server) metric(name string) float64 {
	res := must(http.Get("http://" + s.metrics + "/metrics"))
	defer func() { _ = res.Body.Close() }()
	return number(string(must(io.ReadAll(res.Body))), `(?m)^`+name+` `)
}

func number(text, before string) float64 {
	found := regexp.MustCompile(before + `([0-9.e+]+)`).FindStringSubmatch(text)
	if found == nil {
		check(fmt.Errorf("found no figure after %s", before))
	}
	return must(strconv.ParseFloat(found[1], 64))
}
