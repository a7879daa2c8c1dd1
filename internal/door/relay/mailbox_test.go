package relay

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func phaseOf(m *mailbox) phase {
	var p progress
	m.read(&p)
	return p.phase
}

// waits runs f in the background, and returns a check of whether it is still blocked.
func waits(f func()) func() bool {
	var done atomic.Bool
	go func() {
		f()
		done.Store(true)
	}()
	return func() bool {
		synctest.Wait()
		return !done.Load()
	}
}

func TestTheMailboxIsBusyUntilEveryReplyIsAnswered(t *testing.T) {
	m, one := newMailbox(progress{}), []pendingReply{{}}
	var queue pendingQueue
	if asleep, open := m.put(one); !asleep || !open || phaseOf(m) != busy {
		t.Fatalf("the first flush found asleep = %v and open = %v, and left phase %d", asleep, open, phaseOf(m))
	}
	if asleep, _ := m.put(one); asleep {
		t.Error("the second flush would wake the receiver again")
	}
	if took := m.publish(&progress{}, &queue); !took || queue.len() != 2 || phaseOf(m) != busy {
		t.Fatalf("the receiver took %d replies, and left phase %d", queue.len(), phaseOf(m))
	}
	queue.pop()
	queue.pop()
	if took := m.publish(&progress{reads: 1}, &queue); took || phaseOf(m) != idle {
		t.Errorf("with nothing due, took = %v and the phase is %d", took, phaseOf(m))
	}
}

// The client may send its next request as soon as it has the last reply.
func TestTheSenderWaitsOutTheDeliveryOfTheLastReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMailbox(progress{phase: busy})
		m.beginDelivery()
		var seen phase
		reading := waits(func() { seen = phaseOf(m) })
		if !reading() {
			t.Fatal("the sender did not wait")
		}
		m.publish(&progress{}, new(pendingQueue))
		if reading() || seen != idle {
			t.Errorf("the sender saw phase %d, or still waits", seen)
		}
	})
}

func TestTheReceiverWaitsForRepliesThatWereReserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMailbox(progress{})
		var queue pendingQueue
		m.reserve()
		if m.publish(&progress{}, &queue); phaseOf(m) != busy {
			t.Error("the mailbox is idle with requests on their way")
		}
		taking := waits(func() { m.take(&queue, false) })
		if !taking() {
			t.Fatal("the receiver did not wait")
		}
		m.put([]pendingReply{{}})
		if taking() || queue.len() != 1 {
			t.Errorf("the receiver has %d replies, or still waits", queue.len())
		}
	})
}

func TestAnEndedMailboxTakesNothingAndEndsEveryWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, never := newMailbox(progress{phase: busy}), func() bool { return false }
		if m.await(new(progress), never, time.After(time.Hour)) {
			t.Error("a wait did not time out")
		}
		awaiting := waits(func() { m.await(new(progress), never, nil) })
		m.take(new(pendingQueue), true)
		if _, open := m.put([]pendingReply{{}}); open || m.reserve() {
			t.Error("it took replies that nobody will answer")
		}
		m.publish(&progress{phase: ended}, new(pendingQueue))
		if awaiting() {
			t.Error("the sender still waits")
		}
	})
}
