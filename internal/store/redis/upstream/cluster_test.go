package upstream

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

const (
	firstMaster  = "a :7000@17000 myself,master - 0 0 1 connected 0-8000 8001 [8002->-b]\n"
	secondMaster = "b 127.0.0.2:7000@17000,b.test master - 0 0 2 connected 8002-16383\n"
	newcomers    = "c 127.0.0.3:7000@17000 handshake - 0 0 0 connected\nd :0@0 master,noaddr - 0 0 0 disconnected\n"
)

func TestParseNodes(t *testing.T) {
	got := fmt.Sprint(parseNodes(secondMaster+newcomers+firstMaster+"e ::1:7000@17000 slave,fail a 0 0 1 connected\nshort\n", "127.0.0.1:1"))
	const want = "[{127.0.0.1:7000  true true false [[0 8000] [8001 8001]]} {127.0.0.2:7000 b.test:7000 true false false [[8002 16383]]} {[::1]:7000  false false true []}]"
	if got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// mapped has the two masters. The key "b" is the first's, and "a" the second's.
func mapped(t *testing.T) *clusterPoller {
	u := closed(t)
	u.main.Store(u.node("127.0.0.1:7000"))
	p := &clusterPoller{topology: u.topology, lastSeen: map[*Node]time.Time{}}
	p.apply(parseNodes(firstMaster+secondMaster, "127.0.0.1:7000"))
	return p
}

func TestOnlyMovedChangesAKeysOwner(t *testing.T) {
	for _, tt := range []struct{ reply, next, owner string }{
		{"MOVED 3300 127.0.0.2:7000", "127.0.0.2:7000", "127.0.0.2:7000"},
		{"MOVED 3300 b.test:7000", "127.0.0.2:7000", "127.0.0.2:7000"},
		{"MOVED 3300 :7001", "127.0.0.1:7001", "127.0.0.1:7001"},
		{"ASK 3300 127.0.0.2:7000", "127.0.0.2:7000", "127.0.0.1:7000"},
		{"MOVED 16384 127.0.0.2:7000", "", "127.0.0.1:7000"},
		{"MOVED 3300", "", "127.0.0.1:7000"},
	} {
		p, next := mapped(t), ""
		if n := p.redirect(tt.reply, p.Default()); n != nil {
			next = n.Addr
		}
		if owner := p.Owner("b").Addr; next != tt.next || owner != tt.owner {
			t.Errorf("%s leads to %q, and the owner is %s", tt.reply, next, owner)
		}
	}
}

func TestTheDefaultNodeIsAReachableOne(t *testing.T) {
	p := mapped(t)
	_ = p.Default().breaker.trip(io.EOF)
	if got := p.Default().Addr + " " + p.Owner("b").Addr; got != "127.0.0.2:7000 127.0.0.1:7000" {
		t.Errorf("the default node and the key's owner are %s", got)
	}
}

func TestANodeHasLeftWhenNoneHasListedItForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, alone := mapped(t), parseNodes(firstMaster, "127.0.0.1:7000")
		for _, want := range []string{"127.0.0.2:7000", "127.0.0.1:7000"} {
			time.Sleep(forgetAfter * 2 / 3)
			if p.apply(alone); p.Owner("a").Addr != want {
				t.Errorf("the key goes to %s, want %s", p.Owner("a").Addr, want)
			}
		}
		if p.Find("127.0.0.2:7000") != nil || len(p.addrs) != 1 {
			t.Errorf("the nodes are still %v", p.addrs)
		}
	})
}
