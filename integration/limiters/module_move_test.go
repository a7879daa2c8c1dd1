//go:build cellmodule

package limiters

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/proxy"
)

// A cellServer is a Redis as redis-cell's users have it: with the module, an AOF, and
// an ACL file in which the application may only throttle.
type cellServer struct {
	*testredis.Server
	t                *testing.T
	admin            *harness.Wire
	aclFile, modules string // modules is the file that has the loadmodule line
}

func startCellServer(t *testing.T, args ...string) *cellServer {
	dir := t.TempDir()
	s := &cellServer{t: t, aclFile: filepath.Join(dir, "users.acl"), modules: filepath.Join(dir, "modules.conf")}
	s.save(s.aclFile, "user default on nopass ~* +@all\nuser app on >hers ~limit:* +cl.throttle\n")
	s.save(s.modules, fmt.Sprintf("loadmodule %q\n", cellModule(t)))
	s.Server = testredis.StartLocal(t, append(args, "--include", s.modules, "--aclfile", s.aclFile, "--appendonly", "yes", "--appendfsync", "always")...)
	s.admin = harness.Dial(t, s.Addr)
	return s
}

func (s *cellServer) save(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		s.t.Fatal(err)
	}
}

// info returns one field of INFO, or "" if there is none.
func (s *cellServer) info(section, field string) string {
	_, rest, _ := strings.Cut(s.admin.Do("INFO", section), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func (s *cellServer) moduleCalls() string {
	calls, _, _ := strings.Cut(s.info("commandstats", "cmdstat_cl.throttle"), ",")
	return calls
}

func (s *cellServer) awaitRewrite() {
	harness.Eventually(s.t, "the AOF is rewritten", func() bool {
		return s.info("persistence", "aof_rewrite_scheduled") == "0" && s.info("persistence", "aof_rewrite_in_progress") == "0"
	})
	if status := s.info("persistence", "aof_last_bgrewrite_status"); status != "ok" {
		s.t.Fatalf("the rewrite's status is %q", status)
	}
}

func (s *cellServer) awaitMaster() {
	harness.Eventually(s.t, "the replica is in sync", func() bool { return s.info("replication", "master_link_status") == "up" })
	s.awaitRewrite() // which a full synchronization starts
}

func (s *cellServer) dropTheModulesRule() {
	users, err := os.ReadFile(s.aclFile)
	if err != nil {
		s.t.Fatal(err)
	}
	s.save(s.aclFile, regexp.MustCompile(` [+-]cl\.throttle`).ReplaceAllString(string(users), ""))
}

func (s *cellServer) restartWithoutTheModule() {
	s.save(s.modules, "")
	s.Restart(s.t)
	s.admin = harness.Dial(s.t, s.Addr)
	harness.Eventually(s.t, "the AOF is loaded", func() bool { return s.info("persistence", "loading") == "0" })
	s.admin.Expect("MODULE LIST", "[]")
}

// wouldNotStart shows that a step is needed: a Redis with no module refuses a copy of the files as they stand.
func (s *cellServer) wouldNotStart(complaint string) {
	s.t.Helper()
	s.admin.Send("CONFIG GET dir")
	data := s.t.TempDir()
	if err := os.CopyFS(data, os.DirFS(s.admin.Value().Items[1].Text)); err != nil {
		s.t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(testredis.FreeAddr(s.t))
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	log, err := exec.CommandContext(ctx, s.info("server", "executable"),
		"--bind", "127.0.0.1", "--port", port, "--dir", data, "--appendonly", "yes", "--aclfile", s.aclFile).CombinedOutput()
	if err == nil || !harness.Matches(strings.ToLower(string(log)), "..."+complaint+"...") {
		s.t.Fatalf("want a failure with %q, got %v:\n%s", complaint, err, log)
	}
}

// This follows the steps of docs/guides/redis-cell.md, and takes the commands for Redis from that page.
func TestAFleetMovesOffTheRealModuleByTheDocumentedSteps(t *testing.T) {
	page, err := os.ReadFile("../../docs/guides/redis-cell.md")
	if err != nil {
		t.Fatal(err)
	}
	documented := func(start string) string {
		line := regexp.MustCompile(`(?m)^ *` + start + `.*$`).FindString(string(page))
		if line == "" {
			t.Fatalf("docs/guides/redis-cell.md has no line that starts %s", start)
		}
		return line
	}

	master := startCellServer(t)
	host, port, _ := net.SplitHostPort(master.Addr)
	replica := startCellServer(t, "--replicaof", host, port)
	replica.awaitMaster()
	servers := []*cellServer{replica, master}
	replicate := func() { master.admin.Expect("SET mark 1", "OK", "WAIT 1 0", "1") }

	// One limit is charged all the way through, so that no step can lose or repeat a charge unseen.
	remaining := 100
	throttle := func(addr string) {
		t.Helper()
		remaining--
		harness.Dial(t, addr).Expect("AUTH app hers", "OK", "CL.THROTTLE limit:k 99 1 3600", fmt.Sprintf("[0 100 %d -1 ...]", remaining))
	}
	byScript := "EVALSHA " + master.admin.Do("SCRIPT", "LOAD", harness.ThrottlingScript) + " 1 k 3600"
	master.admin.Expect(byScript, "[0 5 4 ...]")
	throttle(master.Addr)

	// Step 1: the rights. They are not replicated, and the user's password stays the only one.
	for _, s := range servers {
		s.admin.Expect(documented("ACL SETUSER app"), "OK", documented("ACL SAVE"), "OK")
		s.admin.Send("ACL GETUSER app")
		if passwords := s.admin.Value().Items[3]; len(passwords.Items) != 1 {
			t.Errorf("the user has the passwords %s", harness.Show(passwords))
		}
	}

	// Steps 2 and 3: one host moves while another stays, and the module's count shows the one that stays.
	moved := harness.StartProxy(t, proxy.Config{Upstream: master.Addr}).Address
	throttle(moved)
	throttle(master.Addr)
	if got := master.moduleCalls(); got != "calls=3" {
		t.Errorf("after three calls of the module, it has %q", got)
	}

	// Step 4: a script that Redis cached before the move reaches the module even through the proxy.
	w := harness.Dial(t, moved)
	w.Expect(byScript, "[0 5 3 ...]")
	master.admin.Expect(documented("SCRIPT FLUSH"), "OK")
	w.Expect(byScript, "-NOSCRIPT ...")
	if sha := w.Do("SCRIPT", "LOAD", harness.ThrottlingScript); sha != script.SHA(harness.ThrottlingScript) {
		t.Fatal(sha)
	}

	// Step 5: the count stands still once every host has moved.
	w.Expect(byScript, "[0 5 2 ...]")
	throttle(moved)
	if got := master.moduleCalls(); got != "calls=4" {
		t.Errorf("after four calls of the module, it has %q", got)
	}
	replicate()

	// Steps 6 and 7, on the master first: rewriting its AOF does nothing for the replica's.
	for _, s := range []*cellServer{master, replica} {
		s.wouldNotStart("+cl.throttle...unknown command")
		s.dropTheModulesRule()
		s.wouldNotStart("unknown command 'cl.throttle' reading the append only file")
		s.admin.Expect(documented("BGREWRITEAOF"), "Background append only file rewriting ...")
		s.awaitRewrite()
	}

	// Step 8: the replica restarts first, and then the master.
	for _, s := range servers {
		throttle(moved)
		replicate()
		s.restartWithoutTheModule()
		replica.awaitMaster()
	}
	harness.AwaitDecision(t, harness.Dial(t, moved), "other")
	throttle(moved)
	w = harness.Dial(t, moved)
	w.Do("SCRIPT", "LOAD", harness.ThrottlingScript)
	w.Expect(byScript, "[0 5 1 ...]")

	// The replica has every charge and the user's rights, so it can take over.
	replicate()
	replica.admin.Expect("REPLICAOF NO ONE", "OK")
	throttle(harness.StartProxy(t, proxy.Config{Upstream: replica.Addr}).Address)
}
