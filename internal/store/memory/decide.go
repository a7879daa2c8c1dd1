package memory

import (
	"errors"
	"math"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// replayLife is the least life of a key that is written under Replay, in milliseconds.
const replayLife = 60_000

// Decide gives a call its verdicts or its error, from the keys in space.
func Decide(space *keyspace.Space, c *engine.Call) {
	if len(c.Charges) == 1 && c.PlainGCRA() {
		var res cell.Result
		charge := c.GCRA(0)
		c.Err = Throttle(space, c.Key(), charge, &res)
		res.SetVerdict(&c.Charges[0].Verdict)
		return
	}
	if len(c.Charges) == 1 {
		charge := &c.Charges[0]
		if c.Plain() && !c.Peek && Count(space, charge.Key, &charge.Limit, charge.Cost, &charge.Verdict) {
			c.Err = nil
		} else {
			decideOne(space, c)
		}
		return
	}
	keys := make([]string, 0, 16)
	for i := range c.Charges {
		keys = append(keys, c.Charges[i].Key)
	}
	c.Err = space.Update(keys, func(entries []keyspace.Entry) error { return decideLocked(entries, c) })
}

// decideOne is for a call of one charge. It tries again after ErrFull, if expired keys can be dropped.
func decideOne(space *keyspace.Space, c *engine.Call) {
	for try := 0; ; try++ {
		var entry [1]keyspace.Entry
		entry[0].Open(space, c.Key())
		c.Err = decideLocked(entry[:], c)
		entry[0].Close()
		if c.Err == nil || !errors.Is(c.Err, keyspace.ErrFull) || !space.Reclaim(try) {
			return
		}
	}
}

func decideLocked(entries []keyspace.Entry, c *engine.Call) error {
	changes := make([]algorithm.Change, 0, 16)
	for i := range entries {
		held, _ := entries[i].Get()
		verdict, change, err := c.Charges[i].Limit.Decide(held.State, c.Request(i, entries[i].Now))
		if err != nil {
			return err
		}
		c.Charges[i].Verdict, changes = verdict, append(changes, change)
	}
	for i, change := range changes {
		if !change.Made || !c.Records(i) {
			continue
		}
		next := keyspace.Value{State: change.State, Expires: expiry(entries[i].Now, change.Life, c.Replay)}
		if change.Prolongs {
			held, _ := entries[i].Get()
			next.Expires = max(next.Expires, held.Expires)
		}
		entries[i].Stage(next)
	}
	return keyspace.Commit(entries)
}

// expiry is when a key expires, in Unix nanoseconds, if it is written now to
// last for life milliseconds.
func expiry(now, life int64, replay bool) int64 {
	if replay && life > 0 {
		life = max(life, replayLife)
	} else {
		now -= now % algorithm.Millisecond
	}
	return now + min(life, (math.MaxInt64-now)/algorithm.Millisecond)*algorithm.Millisecond
}

// Throttle is the short way for one GCRA charge. It allocates nothing.
func Throttle(space *keyspace.Space, key string, charge *cell.Charge, res *cell.Result) error {
	for try := 0; ; try++ {
		var e keyspace.Entry
		e.Open(space, key)
		err := throttleLocked(&e, charge, res)
		e.Close()
		if err == nil {
			return nil
		}
		if !errors.Is(err, keyspace.ErrFull) || !space.Reclaim(try) {
			*res = cell.Result{}
			return err
		}
	}
}

func throttleLocked(e *keyspace.Entry, charge *cell.Charge, res *cell.Result) error {
	held, _ := e.Get()
	arrival, err := cell.ArrivalIn(held.State)
	if err != nil {
		return err
	}
	switch next := charge.Decide(arrival, e.Now, res); {
	case next == arrival:
	case next <= e.Now:
		e.Delete()
	default:
		return e.Put(keyspace.Value{State: algorithm.State{Arrival: next}, Expires: cell.Expiry(next)})
	}
	return nil
}
