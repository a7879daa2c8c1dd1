// Package algorithmtest plays calls through one algorithm's Go, with no store.
package algorithmtest

import (
	"cmp"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// Never is the Wait of a call that cannot pass.
const Never = -1

// A Step is a call on one key, and its answer. Times are in milliseconds.
type Step struct {
	// Cost is negative for a refund.
	At, Cost      int64
	Force, Strict bool
	// Under, if set, takes the place of the usual limit.
	Under algorithm.Limit

	Denied                 bool
	Remaining, Wait, Reset int64
	// Stored, if set, is the state's words afterwards, with spaces between them.
	Stored string
}

// Carrying returns the limit as a rule has it.
func Carrying(l algorithm.Limit) algorithm.Limit {
	l.Carry = true
	return l
}

// Run plays each history on a new key. It does so twice: once keeping the state, and
// once saving and loading it after every step, which must change no answer.
func Run(t *testing.T, usual algorithm.Limit, histories map[string][]Step) {
	for name, steps := range histories {
		t.Run(name, func(t *testing.T) {
			play(t, usual, steps, false)
			play(t, usual, steps, true)
		})
	}
}

func play(t *testing.T, usual algorithm.Limit, steps []Step, reloads bool) {
	var state algorithm.State
	for i, want := range steps {
		v, change, err := cmp.Or(want.Under, usual).Decide(state, algorithm.Request{
			Now: want.At, UnixNano: want.At * algorithm.Millisecond,
			Cost: max(0, want.Cost), Refund: max(0, -want.Cost), Force: want.Force, Strict: want.Strict,
		})
		if change.Made {
			state = change.State
		}
		got, words := want, wordsOf(state)
		got.Denied, got.Remaining, got.Wait, got.Reset = v.Denied, v.Remaining, v.Wait.RoundUp(), v.Reset.RoundUp()
		if v.Wait == algorithm.Never {
			got.Wait = Never
		}
		if want.Stored != "" {
			got.Stored = strings.Join(words, " ")
		}
		if got != want || err != nil {
			t.Fatalf("step %d, reloading %v: %v\n got %+v\nwant %+v", i+1, reloads, err, got, want)
		}
		if reloads && len(words) > 0 {
			var ok bool
			if state, ok = usual.Algorithm.Decode(algorithm.Stored{Words: words}); !ok {
				t.Fatalf("step %d: %q cannot be loaded", i+1, words)
			}
		}
	}
}

func wordsOf(state algorithm.State) (words []string) {
	var e algorithm.Encoder
	if state.Object != nil {
		state.Object.Encode(&e)
	} else if state.Arrival != 0 {
		e.AddNumbers("", state.Arrival)
	}
	for i := range e.Len() {
		words = append(words, string(e.Word(i)))
	}
	return words
}
