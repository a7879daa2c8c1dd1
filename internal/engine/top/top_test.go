package top

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/smyte"
	"github.com/cellproxy/cellproxy/internal/engine"
)

var anyone = new(engine.Identity)

func denial(key string) *engine.Call {
	return &engine.Call{Charges: []engine.Charge{{Key: key, Cost: 1, Verdict: algorithm.Verdict{Denied: true}}}}
}

// deny and shown take the time since the Tracker was made.
func (t *Tracker) deny(id *engine.Identity, at time.Duration, calls ...*engine.Call) {
	t.Record(id, calls, t.epoch.Add(at))
}

func (t *Tracker) shown(id *engine.Identity, at time.Duration) string {
	return fmt.Sprint(t.Keys(id, 10, t.epoch.Add(at)))
}

func TestOneKeyStandsOutOfAHundredThousand(t *testing.T) {
	const others, denials = 100_000, 45
	for name, place := range map[string]func(n int) int{
		"first":  func(int) int { return 0 },
		"last":   func(int) int { return others - 1 },
		"spread": func(n int) int { return n * (others / denials) },
	} {
		for _, span := range []time.Duration{0, 4 * time.Minute} {
			tracker, n := New(), 0
			for i := range others {
				at := span / others * time.Duration(i)
				for ; n < denials && place(n) == i; n++ {
					tracker.deny(anyone, at, denial("abuser"))
				}
				tracker.deny(anyone, at, denial(strconv.Itoa(i)))
			}
			got := tracker.Keys(anyone, 2, tracker.epoch.Add(span))
			if got[0].Key != "abuser" || got[0].Denials < denials-1 || got[1].Denials != 1 {
				t.Errorf("%s, over %v: %v", name, span, got)
			}
		}
	}
}

func TestCountsAreWithinTheDocumentedError(t *testing.T) {
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 0))
		keys := rand.NewZipf(random, 1.05, float64(1+200*seed), 1e6)
		const n = 100_000
		tracker, truth := New(), map[string]int64{}
		for i := range n {
			number := keys.Uint64()
			key := strings.Repeat("k", int(number%40)) + strconv.FormatUint(number, 10)
			truth[key]++
			tracker.deny(anyone, time.Duration(i)*time.Millisecond, denial(key))
		}
		counts := map[string]int64{}
		for _, k := range tracker.Keys(anyone, n, tracker.epoch.Add(n*time.Millisecond)) {
			if counts[k.Key] = k.Denials; k.Denials > truth[k.Key] {
				t.Fatalf("seed %d: %q has %d, but was denied %d times", seed, k.Key, k.Denials, truth[k.Key])
			}
		}
		for key, want := range truth {
			if counts[key] < want-n/(capacity+1) {
				t.Fatalf("seed %d: %q has %d of its %d denials", seed, key, counts[key], want)
			}
		}
		if len(counts) == len(truth) {
			t.Errorf("seed %d: no key was dropped, so the bound was not tried", seed)
		}
	}
}

func TestDenialsLeaveAfterFiveMinutes(t *testing.T) {
	tracker := New()
	tracker.deny(anyone, 0, denial("a"))
	tracker.deny(anyone, time.Minute, denial("a"), denial("b"))
	for at, want := range map[time.Duration]string{
		5*time.Minute - 1: "[{a 2} {b 1}]",
		5 * time.Minute:   "[{a 1} {b 1}]",
		6 * time.Minute:   "[]",
	} {
		if got := tracker.shown(anyone, at); got != want {
			t.Errorf("at %v: got %s, want %s", at, got, want)
		}
	}
	tracker.deny(anyone, time.Hour, denial("c")) // in the memory of the first period
	if got := tracker.shown(anyone, time.Hour); got != "[{c 1}]" {
		t.Errorf("after an hour: %s", got)
	}
}

type rule string

func (r rule) Labels(string) (domain, name string) { return "d", string(r) }

func byRule(name, key string, shadow bool) *engine.Call {
	c := denial(key)
	c.Charges[0].Origin.Rule, c.Charges[0].Shadow = rule(name), shadow
	return c
}

func TestEachUserAndDatabaseSeesItsOwn(t *testing.T) {
	ada := engine.Credentials{Given: true, User: "ada"}
	ids := []*engine.Identity{anyone, {DB: 1}, {Credentials: ada}, {Credentials: ada, DB: 1}}
	tracker := New()
	for i, id := range ids {
		tracker.deny(id, 0, slices.Repeat([]*engine.Call{byRule("r", "same", false)}, i+1)...)
	}
	for i, id := range ids {
		got := tracker.shown(id, 0) + fmt.Sprint(tracker.Rules(id, 10, tracker.epoch))
		if want := fmt.Sprintf("[{same %d}][{d r %[1]d 0}]", i+1); got != want {
			t.Errorf("%v: got %s, want %s", id, got, want)
		}
	}
}

func TestOnlyRefusalsCount(t *testing.T) {
	peek, failed, look, layered := denial("peek"), denial("failed"), denial("look"), byRule("tight", "tight", false)
	peek.Peek, failed.Err = true, errors.New("lost")
	look.Charges[0].Cost, look.Charges[0].Limit.Algorithm = 0, smyte.Algorithm
	layered.Add("roomy", algorithm.Limit{}, 1).Origin.Rule = rule("roomy")
	quotas := byRule("spent", "spent", false)
	quotas.Charges[0].Quota = true
	quotas.Add("unspent", algorithm.Limit{}, 1).Quota = true
	tracker := New()
	tracker.deny(anyone, 0, peek, failed, look, layered, quotas, byRule("trial", "trial", true))
	got := tracker.shown(anyone, 0) + fmt.Sprint(tracker.Rules(anyone, 10, tracker.epoch))
	if want := "[{tight 1}][{d tight 1 0} {d trial 0 1}]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestMemoryIsFixed(t *testing.T) {
	tracker, long := New(), strings.Repeat("k", MaxKeyBytes)
	var calls []*engine.Call
	for i := range 3 * capacity {
		calls = append(calls, byRule(strconv.Itoa(i), long+strconv.Itoa(i), false))
	}
	tracker.deny(anyone, 0, calls...)
	if n := testing.AllocsPerRun(3, func() { tracker.deny(anyone, 0, calls...) }); n > 0 {
		t.Errorf("%v allocations for a flood of new keys and rules", n)
	}
	tracker.deny(anyone, time.Minute, slices.Repeat(calls[:1], 9)...)
	got := tracker.Keys(anyone, 2, tracker.epoch.Add(time.Minute))
	if got[0].Key != long+"..." || got[0].Denials < 9 || got[1].Denials != 1 {
		t.Errorf("long keys are not cut, or not counted apart: %v", got)
	}
}

func BenchmarkRecord(b *testing.B) {
	for _, keys := range []int{16, 1 << 14} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			const pipeline = 16
			var calls []*engine.Call
			for i := range keys {
				calls = append(calls, denial(fmt.Sprintf("key:%012d", i)))
			}
			tracker := New()
			for i := 0; i < b.N; i += pipeline {
				tracker.Record(anyone, calls[i%keys:][:pipeline], tracker.epoch)
			}
		})
	}
}
