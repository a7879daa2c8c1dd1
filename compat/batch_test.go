package compat_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/algorithm/sliding"
	"github.com/cellproxy/cellproxy/internal/dev/lua54"
	"github.com/cellproxy/cellproxy/internal/engine"
)

var batchedAlgorithms = []*algorithm.Algorithm{cell.Algorithm, cell.Algorithm, fixed.Algorithm, sliding.Algorithm, calendar.Algorithm}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// A foreignValue is what an application has put in a key. A list has no text.
type foreignValue struct {
	algorithm.Object
	text   string
	isList bool
}

func (v foreignValue) Text() (string, bool) { return v.text, !v.isList }

// oneByOne decides calls as the memory store does, but on keys that never expire.
type oneByOne struct {
	states map[string]algorithm.State
	// lives has the keys that have been written.
	lives map[string]int64
}

func (m *oneByOne) decide(c *engine.Call, now int64) {
	changes := make([]algorithm.Change, len(c.Charges))
	for i := range c.Charges {
		charge := &c.Charges[i]
		if charge.Verdict, changes[i], c.Err = charge.Limit.Decide(m.states[charge.Key], c.Request(i, now)); c.Err != nil {
			return
		}
	}
	for i, change := range changes {
		key := c.Charges[i].Key
		stillNoDebt := change.Life == 0 && m.states[key].Arrival <= now
		if !change.Made || !c.Records(i) || stillNoDebt {
			continue
		}
		m.states[key], m.lives[key] = change.State, change.Life
		if change.Life == 0 {
			delete(m.states, key)
		}
	}
}

func (m *oneByOne) text(key string) (text string) {
	if s := m.states[key]; s.Object != nil {
		text, _ = s.Object.Text()
	} else if s.Arrival > 0 {
		text = strconv.FormatInt(s.Arrival, 10)
	}
	return text
}

func randomBatchLimit(r *rand.Rand, a *algorithm.Algorithm) algorithm.Limit {
	for {
		count := pick[int64](r, 1, 3, 7, 7, 20, 20, 1000, 1e8, algorithm.MaxInteger)
		period := pick[int64](r, 1000, 60_000, 60_000, 60_000, 86_400_000, algorithm.MaxSpan)
		l, err := algorithm.NewLimit(a, count, pick(r, count, count, 5), period)
		if a == calendar.Algorithm {
			schedule, _ := calendar.ParsePeriod(pick(r, "1d", "1d", "1w", "1mo", "3y"))
			l = calendar.NewLimit(count, schedule)
		}
		// A sliding limit past this goes by another script, which other tests cover.
		if err == nil && (a != sliding.Algorithm || count < algorithm.MaxInteger/period) {
			l.Carry = r.IntN(3) > 0
			return l
		}
	}
}

// A batchedKey has two versions of its limit, as while a rule is changed.
type batchedKey struct {
	name   string
	limits [2]algorithm.Limit
}

func randomBatchCall(r *rand.Rand, keys []batchedKey) *engine.Call {
	c := new(engine.Call)
	option := r.IntN(12)
	c.Peek, c.Strict = option == 0, option == 1
	for _, n := range r.Perm(len(keys))[:pick(r, 1, 1, 2, 2, 3)] {
		charge := c.Add(keys[n].name, keys[n].limits[r.IntN(4)/3], 0)
		capacity := charge.Limit.Capacity
		charge.SetSignedCost(pick(r, 1, 1, 1, 1, 1, 2, 3, 0, -1, -2, -capacity, capacity, capacity/2, algorithm.MaxInteger))
		charge.Force, charge.Shadow, charge.Quota = !c.Strict && r.IntN(8) == 0, r.IntN(10) == 0, option == 2 || r.IntN(20) == 0
	}
	if charge := &c.Charges[0]; len(c.Charges) == 1 && charge.Limit.Algorithm == cell.Algorithm && !c.Strict && !charge.Force {
		switch option {
		case 3:
			c.MaxWait = min(time.Minute, cell.MaxSpan-time.Duration(charge.Limit.Interval*charge.Limit.Capacity))
		case 4:
			c.Extra = r.Int64N(9)
		case 5:
			charge.Cost, charge.Refund = charge.SignedCost(), 0 // redis-cell's kind of refund
		}
	}
	return c
}

// randomBatch has calls that come again at once, and calls that differ only in their keys.
func randomBatch(r *rand.Rand, keys []batchedKey) (calls []*engine.Call) {
	for range pick(r, 1, 3, 25) {
		c := randomBatchCall(r, keys)
		calls = append(calls, c)
		for n := range pick(r, 0, 0, 1, 4) {
			again := c.Clone()
			if last := &again.Charges[len(c.Charges)-1]; r.IntN(2) == 0 {
				last.Key += fmt.Sprint(":", n)
			}
			calls = append(calls, again)
		}
	}
	return calls
}

// distinctBatch has a call of one gcra limit on each key that has one, as throttles mostly come.
func distinctBatch(r *rand.Rand, keys []batchedKey) (calls []*engine.Call) {
	for range 30 {
		c := randomBatchCall(r, keys)
		key, twin := c.Key(), c.Clone()
		used := slices.ContainsFunc(calls, func(other *engine.Call) bool { return other.Key() == key })
		if len(c.Charges) == 1 && c.Charges[0].Limit.Algorithm == cell.Algorithm && c.Extra == 0 && !used {
			twin.Charges[0].Key += ":0"
			calls = append(calls, c, twin)
		}
	}
	return calls
}

func TestABatchOfMixedLimitsEqualsItsCallsOneByOne(t *testing.T) {
	t.Parallel()
	server := startFrozenRedis(t)
	for seed := range uint64(lua54.Sample(t, 120)) {
		r, ctx := rand.New(rand.NewPCG(seed, 25)), t.Context()
		server.client.FlushAll(ctx)
		server.now = 1.8e18
		model := oneByOne{states: map[string]algorithm.State{}}
		keys := make([]batchedKey, 7)
		for n := range keys {
			a, name := pick(r, batchedAlgorithms...), fmt.Sprint("k", n)
			keys[n] = batchedKey{name, [2]algorithm.Limit{randomBatchLimit(r, a), randomBatchLimit(r, a)}}
			switch r.IntN(25) {
			case 0:
				server.client.RPush(ctx, name, "x")
				model.states[name] = algorithm.State{Object: foreignValue{isList: true}}
			case 1:
				text := pick(r, "two\nlines", "1.9e18", "f:1:2", "- 0")
				server.client.Set(ctx, name, text, 0)
				model.states[name] = algorithm.State{Object: foreignValue{text: text}}
			case 2:
				keys[n].limits[1] = randomBatchLimit(r, pick(r, batchedAlgorithms...))
			}
		}
		for round := range 8 {
			// Time runs backwards too, as it can after a failover.
			server.now += 1000 * pick(r, 0, 1, r.Int64N(1e6), r.Int64N(1e8), r.Int64N(1e8), r.Int64N(2e11), -r.Int64N(1e8), -r.Int64N(1e11))
			decide := pick(r, server.batch, server.batch, server.byNode, server.alone)
			expectOneByOne(t, fmt.Sprintf("seed %d, round %d", seed, round), server, &model, randomBatch(r, keys), decide)
			if calls := distinctBatch(r, keys); round%2 == 0 && len(calls) > 0 {
				expectOneByOne(t, fmt.Sprintf("seed %d, round %d, distinct keys", seed, round), server, &model, calls, decide)
			}
		}
	}
}

func expectOneByOne(t *testing.T, where string, server *frozenRedis, model *oneByOne, calls []*engine.Call, decide func(...*engine.Call)) {
	t.Helper()
	model.lives = map[string]int64{}
	var wanted []*engine.Call
	var keys []string
	before := map[string]string{}
	for _, c := range calls {
		for _, charge := range c.Charges {
			if _, seen := before[charge.Key]; !seen {
				keys, before[charge.Key] = append(keys, charge.Key), model.text(charge.Key)
			}
		}
		want := c.Clone()
		model.decide(want, server.now)
		wanted = append(wanted, want)
	}

	decide(calls...)
	for n, c := range calls {
		want := wanted[n]
		if fmt.Sprint(c.Err) != fmt.Sprint(want.Err) {
			t.Fatalf("%s, call %d: got %v, want %v", where, n, c.Err, want.Err)
		}
		for i := range c.Charges {
			if c.Err == nil && c.Charges[i].Verdict != want.Charges[i].Verdict {
				t.Fatalf("%s, call %d with %+v\n got %+v\nwant %+v", where, n, c.Options, c.Charges[i], want.Charges[i])
			}
		}
	}

	values, lives := server.client.MGet(t.Context(), keys...).Val(), server.client.HGetAll(t.Context(), "lives").Val()
	server.client.Del(t.Context(), "lives")
	for i, key := range keys {
		got, _ := values[i].(string)
		want := model.text(key)
		if got != want {
			t.Fatalf("%s: %s went from %q to %q, want %q", where, key, before[key], got, want)
		}
		if life := strconv.FormatInt(model.lives[key], 10); want != "" && (want != before[key] || lives[key] != "") && lives[key] != life {
			t.Fatalf("%s: %s was given %q for %s ms, want %s", where, key, got, lives[key], life)
		}
	}
}
