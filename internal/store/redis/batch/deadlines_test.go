package batch_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

var errSilent = errors.New("no answer from Redis")

// A slowServer takes latency for each round trip. It also works for perKey on
// each key, which it does for one round at a time.
type slowServer struct {
	latency, perKey time.Duration
	turn            chan struct{}
	keys            atomic.Int64
}

func (s *slowServer) Do(evals []*batch.Eval) {
	for _, e := range evals {
		s.turn <- struct{}{}
		time.Sleep(time.Duration(len(e.Keys)) * s.perKey)
		<-s.turn
		s.keys.Add(int64(len(e.Keys)))
		e.Reply = allAbsent(e)
	}
	time.Sleep(s.latency)
}

// slowQueue is set up as a lane with a timeout of a second is.
func slowQueue(latency, perKey time.Duration) (*batch.Queue, *slowServer) {
	s := &slowServer{latency: latency, perKey: perKey, turn: make(chan struct{}, 1)}
	return &batch.Queue{
		Conn: s, MaxRounds: 32, Pace: func() batch.Pace { return batch.Pace{Spacing: time.Second / 32} },
		TimeoutError: func(time.Time) error { return errSilent },
	}, s
}

// decideWithin returns how long the calls took.
func decideWithin(q *batch.Queue, timeout time.Duration, calls ...*engine.Call) time.Duration {
	start := time.Now()
	j := &batch.Job{Calls: calls, Deadline: start.Add(timeout), Done: make(chan struct{}, 1)}
	q.Submit(j)
	<-j.Done
	return time.Since(start)
}

func TestACallDoesNotWaitOutAnothersRoundTrip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := slowQueue(600*time.Millisecond, 0)
		var callers sync.WaitGroup
		for _, at := range []time.Duration{0, 10, 50, 550, 1150} {
			callers.Go(func() {
				time.Sleep(at * time.Millisecond)
				c := charge(fmt.Sprint(at), 1)
				if took := decideWithin(q, time.Second, c); c.Err != nil || took > 640*time.Millisecond {
					t.Errorf("the call at %d ms: %v after %v", at, c.Err, took)
				}
			})
		}
		callers.Wait()
	})
}

func TestEachJobOfARoundHasItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, _ := slowQueue(time.Second, 0)
		submit(q, charge("first", 1))
		synctest.Wait()
		hasty, patient := charge("k", 1), charge("k", 1)
		var callers sync.WaitGroup
		callers.Go(func() {
			if took := decideWithin(q, 500*time.Millisecond, hasty); !errors.Is(hasty.Err, errSilent) || took != 500*time.Millisecond {
				t.Errorf("the hasty call: %v after %v", hasty.Err, took)
			}
			hasty.Reset() // it is its caller's again
		})
		synctest.Wait()
		decideWithin(q, 2*time.Second, patient)
		callers.Wait()
		if res := patient.Result(); patient.Err != nil || res.Remaining != 8 || len(hasty.Charges) != 0 {
			t.Errorf("the patient call, which shared the hasty one's key: %+v, %v", res, patient.Err)
		}
	})
}

func TestABacklogIsShedAndNotBlamedOnRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const clients, keys, perKey, span = 400, 100, 100 * time.Microsecond, 10 * time.Second
		q, server := slowQueue(0, perKey)
		var decided, shed atomic.Int64
		var callers sync.WaitGroup
		start := time.Now()
		for client := range clients {
			callers.Go(func() {
				calls := make([]*engine.Call, keys)
				for i := range calls {
					calls[i] = charge(fmt.Sprint(client, "/", i), 1)
				}
				for time.Since(start) < span {
					took := decideWithin(q, time.Second, calls...)
					switch err := calls[0].Err; {
					case took > time.Second+5*time.Millisecond:
						t.Errorf("a job took %v", took)
					case err == nil:
						decided.Add(keys)
					case errors.Is(err, engine.ErrOverloaded):
						shed.Add(keys)
					default:
						t.Errorf("a job failed with %v", err)
					}
				}
			})
		}
		callers.Wait()
		time.Sleep(time.Second)
		if most := int64(span / perKey); decided.Load() < most*9/10 || shed.Load() == 0 || decided.Load() < server.keys.Load()*9/10 {
			t.Errorf("%d decided and %d shed; Redis ran %d, and had time for %d", decided.Load(), shed.Load(), server.keys.Load(), most)
		}
	})
}

func TestRoundsFollowTheDistanceAndTheLoad(t *testing.T) {
	for name, tt := range map[string]struct {
		distance, every time.Duration
		// Of 1,000 calls:
		mostRounds  int
		longestWait time.Duration
	}{
		"far and idle":      {time.Millisecond, 125 * time.Microsecond, 1000, 1100 * time.Microsecond},
		"very far and idle": {50 * time.Millisecond, 125 * time.Microsecond, 1000, 80 * time.Millisecond},
		"far and busy":      {time.Millisecond, 4 * time.Microsecond, 100, 3 * time.Millisecond},
		"near and busy":     {40 * time.Microsecond, 4 * time.Microsecond, 50, time.Millisecond},
	} {
		synctest.Test(t, func(t *testing.T) {
			q, _ := slowQueue(tt.distance, 3*time.Microsecond)
			var rounds atomic.Int64
			q.Pace = func() batch.Pace { return batch.Pace{RTT: tt.distance, Spacing: time.Second / 32} }
			q.Observe = func(int, batch.Outcome) { rounds.Add(1) }
			waits := make([]time.Duration, 1000)
			var callers sync.WaitGroup
			for i := range waits {
				callers.Go(func() { waits[i] = decideWithin(q, time.Second, charge(fmt.Sprint(i), 1)) })
				time.Sleep(tt.every)
			}
			callers.Wait()
			if longest := slices.Max(waits); int(rounds.Load()) > tt.mostRounds || longest > tt.longestWait {
				t.Errorf("%s: %d rounds, and a wait of %v", name, rounds.Load(), longest)
			}
		})
	}
}
