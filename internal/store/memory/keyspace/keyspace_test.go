package keyspace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

type text string

func (text) Algorithm() *algorithm.Algorithm { return nil }

func (t text) Encode(e *algorithm.Encoder) { e.AddText("", string(t)) }

func (t text) Text() (string, bool) { return string(t), true }

func (t text) Size() int { return len(t) }

func put(s *Space, key string, v Value) error {
	return s.Update([]string{key}, func(e []Entry) error { return e[0].Put(v) })
}

func get(s *Space, key string) (Value, bool) {
	var e Entry
	e.Open(s, key)
	defer e.Close()
	return e.Get()
}

func lasting(s *Space, d time.Duration) Value {
	return Value{State: algorithm.State{Arrival: 1}, Expires: s.Now() + int64(d)}
}

func fill(t *testing.T, s *Space, prefix string, n int, life time.Duration) {
	t.Helper()
	for i := range n {
		if err := put(s, prefix+strconv.Itoa(i), lasting(s, life)); err != nil {
			t.Fatalf("key %d: %v", i, err)
		}
	}
}

func TestSpacesBehaveAsMapsWithOneCap(t *testing.T) {
	type name struct {
		space *Space
		key   string
	}
	const maxKeys = 600
	weigh := func(n name, v Value) int64 { return keyWeight(len(n.key)) + v.weight() }
	for seed := range uint64(3) {
		synctest.Test(t, func(t *testing.T) {
			r, budget := rand.New(rand.NewPCG(seed, 0)), NewBudget(maxKeys, 0)
			spaces := []*Space{budget.NewSpace(), budget.NewSpace(), budget.NewSpace()}
			model, refusals := map[name]Value{}, 0
			var held int64
			drop := func(gone func(name, Value) bool) {
				for n, v := range model {
					if gone(n, v) {
						held -= weigh(n, v)
						delete(model, n)
					}
				}
			}
			for step := range 10_000 {
				id, s := r.IntN(400), spaces[r.IntN(len(spaces))]
				n := name{s, strconv.Itoa(id)}
				if id < 4 {
					n.key = strings.Repeat("\x00", id*6000) // empty, to longer than a page
				}
				want, live := model[n]
				if got, ok := get(s, n.key); got != want || ok != live {
					t.Fatalf("seed %d, step %d: got %+v, want %+v", seed, step, got, want)
				}
				switch op := r.IntN(2000); {
				case op == 0:
					s.Flush()
					drop(func(o name, _ Value) bool { return o.space == s })
				case op < 10:
					time.Sleep(time.Duration(r.IntN(10)) * 100 * time.Millisecond)
					synctest.Wait()
					drop(func(_ name, v Value) bool { return v.Expires <= s.Now() })
					counts := map[*Space]int64{}
					for o := range model {
						counts[o.space]++
					}
					for i, s := range spaces {
						if s.Count() != counts[s] {
							t.Fatalf("seed %d, step %d: space %d counts %d, want %d", seed, step, i, s.Count(), counts[s])
						}
					}
				case op < 200:
					_ = s.Update([]string{n.key}, func(e []Entry) error { e[0].Delete(); return nil })
					if live {
						held -= weigh(n, want)
						delete(model, n)
					}
				default:
					v := lasting(s, time.Duration(1+r.IntN(100))*100*time.Millisecond)
					v.Arrival = r.Int64()
					if op%3 == 0 {
						v.State = algorithm.State{Object: text(strings.Repeat(strconv.Itoa(step), 1+r.IntN(150)))}
					}
					needs := weigh(n, v)
					if live {
						needs -= weigh(n, want)
					}
					err := put(s, n.key, v)
					if full := held+needs > maxKeys; errors.Is(err, ErrFull) != full {
						t.Fatalf("seed %d, step %d: %v with %d held", seed, step, err, held)
					} else if full {
						refusals++
					} else {
						model[n], held = v, held+needs
					}
				}
			}
			if refusals == 0 {
				t.Errorf("seed %d never reached the cap", seed)
			}
		})
	}
}

func TestASpaceHasItsFloorWhateverOthersHold(t *testing.T) {
	budget := NewBudget(10, 2)
	greedy, modest := budget.NewSpace(), budget.NewSpace()
	fill(t, greedy, "", 10, time.Hour)
	fill(t, modest, "", 2, time.Hour)
	for _, s := range []*Space{greedy, modest} {
		if err := put(s, "more", lasting(s, time.Hour)); !errors.Is(err, ErrFull) {
			t.Errorf("past the cap and the floor: %v", err)
		}
	}
}

func TestSweepsByItselfAndStartsAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(DefaultMaxKeys)
		for range 2 {
			fill(t, s, "brief", 2*sweepBudget, time.Second)
			fill(t, s, "long", 100, 10*time.Second)
			time.Sleep(3 * time.Second)
			if s.budget.Held() != 100 || s.Count() != 100 {
				t.Fatalf("%d held and %d live, want 100", s.budget.Held(), s.Count())
			}
			time.Sleep(10*time.Second + sweepPeriod/2)
			if s.budget.Held() != 0 || s.sweeping.Load() {
				t.Fatalf("%d held; still sweeping: %v", s.budget.Held(), s.sweeping.Load())
			}
		}
	})
}

func TestTheSweeperDoesNotKeepASpaceAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New(10)
		fill(t, s, "", 1, time.Hour)
		ref := weak.Make(s)
		runtime.GC()
		if ref.Value() != nil {
			t.Error("an unused Space was not collected")
		}
	})
}

func TestRacingCallersFindTheRoomOfExpiredKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers = 8
		s := New(100 + callers)
		fill(t, s, "long", 100, time.Hour)
		for round := range 200 {
			var wg sync.WaitGroup
			for i := range callers {
				wg.Go(func() {
					if err := put(s, fmt.Sprint(round, "/", i), lasting(s, time.Millisecond)); err != nil {
						t.Errorf("round %d: %v", round, err)
					}
				})
			}
			wg.Wait()
			if err := put(s, "one more", lasting(s, time.Hour)); !errors.Is(err, ErrFull) || s.Count() != 100+callers {
				t.Fatalf("at the cap: %v, with %d live", err, s.Count())
			}
			time.Sleep(time.Millisecond)
		}
	})
}

func TestKeyLengthIsBounded(t *testing.T) {
	s := New(DefaultMaxKeys)
	for length, want := range map[int]error{MaxKeyLength: nil, MaxKeyLength + 1: ErrKeyTooLong} {
		key := strings.Repeat("k", length)
		err := put(s, key, lasting(s, time.Hour))
		if _, found := get(s, key); !errors.Is(err, want) || found != (want == nil) {
			t.Errorf("%d bytes: %v, found: %v", length, err, found)
		}
	}
}

func TestAKeyThatKeepsChangingKindTakesNoMoreMemory(t *testing.T) {
	s := New(10)
	for i := range 1000 {
		v := lasting(s, time.Hour)
		if i%2 == 0 {
			v.Object = text("window")
		}
		if err := put(s, "k", v); err != nil {
			t.Fatal(err)
		}
	}
	var e Entry
	e.Open(s, "k")
	defer e.Close()
	if n := len(e.shard.objects); n != 1 {
		t.Errorf("one key has %d places for objects", n)
	}
}

func TestKnownKeyAllocatesNothing(t *testing.T) {
	s := New(10)
	fill(t, s, "k", 1, time.Hour)
	allocs := testing.AllocsPerRun(100, func() {
		var e Entry
		e.Open(s, "k0")
		defer e.Close()
		v, _ := e.Get()
		v.Arrival++
		_ = e.Put(v) // the key is there
	})
	if v, _ := get(s, "k0"); allocs != 0 || v.Arrival != 102 {
		t.Errorf("%v allocations, and %+v", allocs, v)
	}
}

func TestPrefetchChangesNothingAndWaitsForNoLock(t *testing.T) {
	s := New(1000)
	fill(t, s, "k", 500, time.Hour)
	var busy Entry
	busy.Open(s, "k1")
	s.Prefetch([]string{"k1", "k2", "k2", "", "absent"})
	busy.Close()
	s.Prefetch(slices.Repeat([]string{"k3"}, PrefetchKeys))
	if keys := s.Count(); keys != 500 || s.budget.Held() != 500 {
		t.Errorf("%d keys, and %d held", keys, s.budget.Held())
	}
}

// BenchmarkPipeline shows what Prefetch is worth, where the keys do not fit the processor's cache.
func BenchmarkPipeline(b *testing.B) {
	s, keys := New(DefaultMaxKeys), make([]string, 1<<20)
	for i, n := range rand.New(rand.NewPCG(1, 2)).Perm(len(keys)) {
		keys[i] = "key:" + strconv.Itoa(n)
	}
	for i := range keys {
		if err := put(s, "key:"+strconv.Itoa(i), lasting(s, time.Hour)); err != nil {
			b.Fatal(err)
		}
	}
	for name, prefetch := range map[string]bool{"plain": false, "prefetched": true} {
		b.Run(name, func(b *testing.B) {
			for at := 0; b.Loop(); at = (at + PrefetchKeys) % len(keys) {
				pipeline := keys[at : at+PrefetchKeys]
				if prefetch {
					s.Prefetch(pipeline)
				}
				for _, key := range pipeline {
					if _, found := get(s, key); !found {
						b.Fatal("a key is missing")
					}
				}
			}
		})
	}
}
