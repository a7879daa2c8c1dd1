package snapshot

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// A busyFile makes calls in the middle of a save. If the save held their key, they would never return.
type busyFile struct {
	bytes.Buffer
	writes int
	calls  func(write int)
}

func (f *busyFile) Write(p []byte) (int, error) {
	f.calls(f.writes)
	f.writes++
	return f.Buffer.Write(p)
}

// saveAmid saves a store of one large key, and returns what loads from that.
func saveAmid(t *testing.T, store *memory.Store, calls func(write int)) *memory.Store {
	file := &busyFile{calls: calls}
	must(newWriter().write(file, store, time.Now))
	if file.writes < 5 {
		t.Fatalf("the key was let go only %d times", file.writes)
	}
	return load(t, file.Bytes())
}

const large = 10_000

func TestPermitsChangeWhileTheyAreSaved(t *testing.T) {
	store := newStore()
	for i := range large {
		do(t, store, fmt.Sprint("CL.ACQUIRE k 99999 1h p", i))
	}
	// So many are taken that the table grows, and then so many released that it is rebuilt.
	loaded := saveAmid(t, store, func(write int) {
		for i := range large {
			switch {
			case write == 0:
				do(t, store, fmt.Sprint("CL.ACQUIRE k 99999 1h new", i))
			case write == 3 && i%10 != 0:
				do(t, store, fmt.Sprint("CL.RELEASE k new", i))
				do(t, store, fmt.Sprint("CL.RELEASE k p", i))
			}
		}
	})
	for i := 0; i < large; i += 10 {
		if do(t, loaded, fmt.Sprint("CL.RELEASE k p", i)) != "1" {
			t.Fatalf("permit %d was held throughout, and is lost", i)
		}
	}
}

func TestBucketsChangeWhileTheyAreSaved(t *testing.T) {
	store := newStore()
	reduce := func(from, to int) {
		for i := from; i < to; i++ {
			do(t, store, fmt.Sprintf("RL.REDUCE k 100 %d", 1000+i))
		}
	}
	reduce(0, large)
	loaded := saveAmid(t, store, func(write int) {
		if write == 1 {
			reduce(0, 3*large)
		}
	})
	for i := range large {
		if got := do(t, loaded, fmt.Sprintf("RL.GET k 100 %d", 1000+i)); got != "99" && got != "98" {
			t.Fatalf("bucket %d has %s tokens", i, got)
		}
	}
}

func TestALogIsSavedAsItStoodAtOneMoment(t *testing.T) {
	store, untouched := newStore(), newStore()
	call := func(cost, at int) string {
		return fmt.Sprintf("CL.LIMIT k %d 1h USING log COST %d AT %d", large, cost, 1_800_000_000_000+at)
	}
	for i := range large {
		do(t, store, call(1, i))
		do(t, untouched, call(1, i))
	}
	loaded := saveAmid(t, store, func(write int) {
		do(t, store, call(-large/2, large))
		for i := range 100 {
			do(t, store, call(large/200, large+100*write+i))
		}
	})
	for cost := 1; cost <= large; cost += 37 {
		if got, want := do(t, loaded, call(cost, large)), do(t, untouched, call(cost, large)); got != want {
			t.Fatalf("a cost of %d gets %s, want %s", cost, got, want)
		}
	}
}

var everyKind = []string{
	"CL.LIMIT %s 1000 30d", "CL.LIMIT %s 1000 36500d USING fixed", "CL.LIMIT %s 1000 36500d USING sliding", "CL.LIMIT %s 1000 30d USING counters",
	"CL.LIMIT %s 1000 30d USING log", "CL.LIMIT %s 1000 1y USING calendar", "CL.ACQUIRE %s 1000 30d job", "RL.REDUCE %s 1000 86400",
}

func fill(t *testing.T, store *memory.Store, prefix string, keys int) {
	for i := range keys {
		command := everyKind[i%len(everyKind)]
		if reply := do(t, store, fmt.Sprintf(command, fmt.Sprint(prefix, i))); strings.Contains(reply, "ERR") {
			t.Error(reply)
		}
	}
}

func TestEveryAlgorithmComesBack(t *testing.T) {
	store := newStore()
	fill(t, store, "k", len(everyKind))
	if keys := load(t, save(store, time.Now)).Space(0).Count(); keys != int64(len(decoders)) {
		t.Errorf("%d kinds of key were loaded, and there are %d algorithms: add the new one to everyKind", keys, len(decoders))
	}
}

// Garbage for each key would let the heap double before it was collected.
func TestSavingAllocatesNothingForEachKey(t *testing.T) {
	store := newStore()
	fill(t, store, "k", 16_000)
	if allocations := testing.AllocsPerRun(1, func() { must(newWriter().write(io.Discard, store, time.Now)) }); allocations > 500 {
		t.Errorf("%.0f allocations for 16,000 keys", allocations)
	}
}

func TestKeysThatLiveThroughoutASaveAreInIt(t *testing.T) {
	const keys = 2000
	store := newStore()
	fill(t, store, "k", keys)
	var calls sync.WaitGroup
	defer calls.Wait()
	calls.Go(func() {
		for round := range 4 {
			fill(t, store, "k", keys)
			fill(t, store, fmt.Sprint("new", round, ":"), keys)
		}
	})
	for range 5 {
		loaded, held, err := tryLoad(save(store, time.Now))
		if err != nil || loaded.Space(0).Count() != held.keys {
			t.Fatalf("the file's %d keys made %d, %v", held.keys, loaded.Space(0).Count(), err)
		}
		for i := range keys {
			if in(loaded, 0)[0].Life(t, fmt.Sprint("k", i)) == 0 {
				t.Fatalf("key %d is lost", i)
			}
		}
	}
}
