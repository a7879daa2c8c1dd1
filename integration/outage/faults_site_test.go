package outage

import (
	"bytes"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/forwarder"
	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

const faultPassword = "secret"

// A faultSite is the fault test's Redis: a master and a replica that forget
// nothing in a crash, behind one address.
type faultSite struct {
	master, replica *testredis.Server
	link            *forwarder.Forwarder
	// cluster is apart from those, for the fault that needs one.
	cluster *testredis.Cluster

	// rulesDir has a rule file for each proxy, which has been changed so many times.
	rulesDir string
	reloads  int

	// While cuts are due, the link closes connections on which Redis has run a
	// call, in place of passing on the reply.
	cutsDue atomic.Int64
	// strangersScripts counts the writes that held a script for a client that had not signed in.
	strangersScripts atomic.Int64
}

func startFaultSite(t *testing.T) *faultSite {
	args := []string{"--appendonly", "yes", "--appendfsync", "always", "--requirepass", faultPassword, "--masterauth", faultPassword}
	s := &faultSite{master: testredis.Start(t, args...), replica: testredis.Start(t, args...), cluster: testredis.StartCluster(t, 3, 0), rulesDir: t.TempDir()}
	for i := range faultProxies {
		s.saveRules(t, i)
	}
	return s
}

func (s *faultSite) startLink(t *testing.T) {
	s.link = harness.StartForwarder(t, s.master.Addr)
	s.link.SetFilter(s.newFilter)
}

func (s *faultSite) url() string { return "redis://:" + faultPassword + "@" + s.link.Addr() }

func (s *faultSite) newFilter() forwarder.Filter {
	var charging atomic.Bool
	return forwarder.Filter{
		Request: func(piece []byte) bool {
			charging.Store(bytes.Contains(piece, []byte("once:")))
			if bytes.Contains(piece, []byte("stranger:")) && bytes.Contains(piece, []byte("\r\nEVAL")) {
				s.strangersScripts.Add(1)
			}
			return true
		},
		Reply: func(piece []byte) bool {
			scriptRan := charging.Load() && piece[0] == '$'
			return !scriptRan || s.cutsDue.Add(-1) < 0
		},
	}
}

// switchOver swaps the servers' roles and moves the address, as a provider does
// for maintenance. No write is lost, and the old master keeps its connections.
func (s *faultSite) switchOver(t *testing.T) {
	old, promoted := signIn(t, s.master.Addr), signIn(t, s.replica.Addr)
	following := func() bool {
		return infoField(promoted, "replication", "master_link_status") == "up" && aofIsWritten(promoted)
	}
	caughtUp := func() bool {
		same := func(field string) bool {
			return infoField(old, "replication", field) == infoField(promoted, "replication", field)
		}
		return same("master_replid") && same("master_repl_offset") && following()
	}
	promoted.Expect(replicaOf(s.master), "OK...")
	harness.Eventually(t, "the replica follows", following)
	old.Expect("CONFIG SET min-replicas-to-write 9", "OK") // which stops all writes
	if !s.master.AtLeast(7, 0) {
		old.Expect("CONFIG SET maxmemory 1", "OK") // but for those of scripts
	}
	harness.Eventually(t, "the replica has every write", caughtUp)

	promoted.Expect("REPLICAOF NO ONE", "OK")
	s.link.Repoint(s.replica.Addr)
	old.Expect(replicaOf(s.replica), "OK", "CONFIG SET min-replicas-to-write 0", "OK", "CONFIG SET maxmemory 0", "OK")
	s.master, s.replica = s.replica, s.master
}

func signIn(t *testing.T, addr string) *harness.Wire {
	t.Helper()
	w := harness.Dial(t, addr)
	w.Expect("AUTH "+faultPassword, "OK")
	return w
}

// infoField is empty if the section has no such field.
func infoField(w *harness.Wire, section, name string) string {
	_, rest, _ := strings.Cut(w.Do("INFO", section), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

func aofIsWritten(w *harness.Wire) bool {
	info := w.Do("INFO", "persistence")
	return strings.Contains(info, "aof_rewrite_in_progress:0") && strings.Contains(info, "aof_rewrite_scheduled:0")
}
