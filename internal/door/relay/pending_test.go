package relay

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/cellproxy/cellproxy/internal/resp"
)

func TestOnlyRepliesThatNeedNoAttentionAreMerged(t *testing.T) {
	edit := func(*receiver, *resp.Value) {}
	tests := map[string]struct {
		first, second pendingReply
		entries       int
	}{
		"two plain replies":       {pendingReply{}, pendingReply{}, 1},
		"two empty requests":      {pendingReply{kind: noReply}, pendingReply{kind: noReply}, 1},
		"one of each":             {pendingReply{}, pendingReply{kind: noReply}, 2},
		"an edited reply":         {pendingReply{}, pendingReply{edit: edit}, 2},
		"after an edited reply":   {pendingReply{edit: edit}, pendingReply{}, 2},
		"the proxy's own":         {pendingReply{hidden: true}, pendingReply{hidden: true}, 2},
		"inside and outside EXEC": {pendingReply{inExec: true}, pendingReply{}, 2},
		"two calls in place":      {pendingReply{kind: callReply}, pendingReply{kind: callReply}, 2},
	}
	for name, tt := range tests {
		var q pendingQueue
		q.push(appendPending(appendPending(nil, tt.first), tt.second))
		entries, replies := q.len(), 0
		for ; q.head() != nil; q.pop() {
			replies++
		}
		if entries != tt.entries || replies != 2 {
			t.Errorf("%s: %d entries for %d replies, want %d for 2", name, entries, replies, tt.entries)
		}
	}
}

func TestNoReplyIsMergedPastALaneCall(t *testing.T) {
	var s sender
	s.outgoing.expect(pendingReply{})
	s.laneCalls.next()
	if err := s.addLaneCall(nil); err != nil {
		t.Fatal(err)
	}
	s.outgoing.expect(pendingReply{})
	s.outgoing.expect(pendingReply{})
	if got := s.outgoing.replies; len(got) != 2 || got[0].more != 0 || got[1].more != 1 {
		t.Errorf("got %+v, want one reply before the call and two after it", got)
	}
}

func TestTheQueueKeepsItsOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var q pendingQueue
	var want []pendingReply
	for step := range 5000 {
		some := make([]pendingReply, random.IntN(4))
		for i := range some {
			some[i] = pendingReply{kind: readyReply, text: fmt.Sprint(step, ".", i)}
		}
		switch random.IntN(5) {
		case 0:
			want = append(want, some...)
			q.push(some)
		case 1:
			want = slices.Concat(some, want)
			q.pushFront(some)
		default:
			if len(want) > 0 {
				want = want[1:]
				q.pop()
			}
		}
		if q.len() != len(want) || len(want) > 0 && q.head().text != want[0].text {
			t.Fatalf("step %d: %d replies from %+v, want %d", step, q.len(), q.head(), len(want))
		}
	}
}

func TestTheEndOfAFlushIsNoReply(t *testing.T) {
	tests := map[string]struct {
		replies []pendingReply
		last    bool
	}{
		"one reply":          {[]pendingReply{{}, {kind: endOfFlush}}, true},
		"two, merged":        {[]pendingReply{{more: 1}, {kind: endOfFlush}}, false},
		"one in each of two": {[]pendingReply{{}, {kind: endOfFlush}, {}, {kind: endOfFlush}}, false},
	}
	for name, tt := range tests {
		if q := (pendingQueue{items: tt.replies}); q.headIsLast() != tt.last {
			t.Errorf("%s: headIsLast is not %v", name, tt.last)
		}
	}
}
