package keyspace

import (
	"strconv"
	"testing"
	"time"
)

func TestASteppedSpaceExpiresKeysByItsOwnClock(t *testing.T) {
	const start, life = int64(1e18), int64(time.Minute)
	s := NewStepped()
	has := func(key string) bool {
		var e Entry
		e.Open(s.Space, key)
		defer e.Close()
		_, found := e.Get()
		return found
	}
	var now, heaviest int64
	for i := range int64(10 * minSweepWeight) {
		now = start + i*int64(time.Second)
		s.AdvanceTo(now)
		var e Entry
		e.Open(s.Space, strconv.FormatInt(now, 10))
		err := e.Put(Value{Expires: now + life})
		e.Close()
		if err != nil {
			t.Fatal(err)
		}
		heaviest = max(heaviest, s.weight.Load())
	}
	if heaviest > minSweepWeight {
		t.Errorf("the space held %d keys, of which 60 were live", heaviest)
	}
	last := strconv.FormatInt(now, 10)
	if s.AdvanceTo(now + life - 1); !has(last) {
		t.Error("a key expired early")
	}
	if s.AdvanceTo(now + life); has(last) {
		t.Error("a key outlived its expiry")
	}
	if s.AdvanceTo(now); has(last) {
		t.Error("the clock went back")
	}
}
