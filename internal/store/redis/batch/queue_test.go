package batch_test

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

func submit(q *batch.Queue, calls ...*engine.Call) *batch.Job {
	j := &batch.Job{Calls: calls, Done: make(chan struct{}, 1)}
	q.Submit(j)
	return j
}

type connFunc func([]*batch.Eval)

func (f connFunc) Do(runs []*batch.Eval) { f(runs) }

// busyQueue is in a round that lasts a second, as each later one does. It
// records the keys of those later runs, which all find their keys absent.
func busyQueue() (q *batch.Queue, sent *[][]string) {
	sent = new([][]string)
	q = &batch.Queue{Conn: connFunc(func(runs []*batch.Eval) {
		time.Sleep(time.Second)
		for _, run := range runs {
			if run.Keys[0] != "first" {
				*sent = append(*sent, resp.Keep(run.Keys))
			}
			run.Reply = allAbsent(run)
		}
	})}
	submit(q, charge("first", 1))
	synctest.Wait()
	return q, sent
}

func TestCallsThatQueuedShareTheNextRunByGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, sent := busyQueue()
		q.Group = func(key string) uint64 { return uint64(key[0]) }
		start := time.Now()
		var last *batch.Job
		for _, key := range []string{"a1", "b1", "a2", "a1"} {
			last = submit(q, charge(key, 1))
		}
		<-last.Done
		if got := fmt.Sprint(*sent); got != "[[a1 a2] [b1]]" || time.Since(start) != 2*time.Second || last.Calls[0].Result().Remaining != 8 {
			t.Errorf("sent %s in %v, for %+v", got, time.Since(start), last.Calls[0].Result())
		}
	})
}

func TestADeepPipelineTakesTurnsWithOtherClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, sent := busyQueue()
		const clients, jobsEach = 8, 5
		finished := make(chan struct{})
		for client := range clients {
			go func() {
				for range jobsEach {
					calls := make([]*engine.Call, batch.MaxJobWeight)
					for i := range calls {
						calls[i] = charge(fmt.Sprint(client, "/", i), 1)
					}
					<-submit(q, calls...).Done
				}
				finished <- struct{}{}
			}()
		}
		synctest.Wait()
		start := time.Now()
		<-submit(q, charge("small", 1)).Done
		// It waits for the round in flight, and for one job of each client, two to a round.
		if waited := time.Since(start); waited != 6*time.Second {
			t.Errorf("a small job waited %v", waited)
		}
		for range clients {
			<-finished
		}
		for _, keys := range *sent {
			if len(keys) >= 3*batch.MaxJobWeight {
				t.Errorf("a run has %d keys", len(keys))
			}
		}
	})
}

func TestRefusedLateAndAbandonedJobsAreNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, sent := busyQueue()
		late := &batch.Job{Calls: []*engine.Call{charge("late", 1)}, Deadline: time.Now().Add(time.Second - 1), Done: make(chan struct{}, 1)}
		q.Submit(late)
		abandoned := submit(q, slices.Repeat([]*engine.Call{charge("abandoned", 1)}, batch.MaxQueued-2)...)
		q.Abandon(abandoned)
		fits, over := submit(q, charge("fits", 1)), submit(q, charge("over", 1))
		if len(over.Done) != 1 {
			t.Error("a job past MaxQueued was not refused at once")
		}
		for j, want := range map[*batch.Job]error{late: engine.ErrOverloaded, abandoned: engine.ErrOverloaded, fits: nil, over: batch.ErrQueueFull} {
			if <-j.Done; !errors.Is(j.Calls[0].Err, want) {
				t.Errorf("%s: %v, want %v", j.Calls[0].Key(), j.Calls[0].Err, want)
			}
		}
		<-submit(q, charge("later", 1)).Done
		if got := fmt.Sprint(*sent); got != "[[fits] [later]]" {
			t.Errorf("sent %s", got)
		}
	})
}

func TestARunThatMayHaveRunFailsAndIsNotSentAgain(t *testing.T) {
	for name, fault := range map[string]func(*batch.Eval){
		"a lost reply":     func(r *batch.Eval) { r.Err = io.EOF },
		"a raised error":   func(r *batch.Eval) { r.Err = rediserr.Reply("ERR user_script:1: NOSCRIPT") },
		"too few lines":    func(r *batch.Eval) { r.Reply = []byte("0\nR 1 0") },
		"no time":          func(r *batch.Eval) { r.Reply = []byte("0\n0\nR") },
		"no arrival times": func(r *batch.Eval) { r.Reply = []byte("x\n9223372036854775808\nR 1 0") },
		"a panic":          func(*batch.Eval) { panic("in a hook") },
	} {
		sent := 0
		q := &batch.Queue{Conn: connFunc(func(runs []*batch.Eval) { sent++; fault(runs[0]) })}
		for round := 1; round <= 2; round++ {
			j := submit(q, charge("a", 1), charge("b", 1))
			if <-j.Done; j.Calls[0].Err == nil || j.Calls[1].Err == nil || sent != round {
				t.Errorf("%s: %v and %v, after %d sends", name, j.Calls[0].Err, j.Calls[1].Err, sent)
			}
		}
	}
}

func TestAScriptThatWritesAsItReadsIsNotSentAgainWhenItIsRefused(t *testing.T) {
	sent := 0
	q := &batch.Queue{Shortcuts: new(batch.Shortcuts), Conn: connFunc(func(runs []*batch.Eval) {
		if sent++; sent == 2 {
			runs[0].Err = rediserr.Reply("ERR this server has stopped the script at its second slot")
		} else {
			runs[0].Reply = allAbsent(runs[0])
		}
	})}
	q.Shortcuts.AcrossSlots.Store(true)
	<-submit(q, charge("a", 1), charge("b", 1)).Done
	j := submit(q, charge("c", 1), charge("d", 1))
	if <-j.Done; sent != 2 || !strings.Contains(fmt.Sprint(j.Calls[0].Err), "may have been charged") || q.Shortcuts.AcrossSlots.Load() {
		t.Errorf("%v after %d sends, and AcrossSlots is %v", j.Calls[0].Err, sent, q.Shortcuts.AcrossSlots.Load())
	}
}

// allAbsent is Redis's reply where no key exists.
func allAbsent(e *batch.Eval) []byte {
	if len(e.Args) == 1 {
		return []byte("0") // the script for a lone call gives the debt
	}
	return []byte(strings.Repeat("0\n", len(e.Keys)) + "R 1800000000000 0")
}
