package override

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
)

func TestAPackedIsAMapThatStaysSmall(t *testing.T) {
	var p packed
	want, random := map[string]string{}, rand.New(rand.NewPCG(26, 2))
	for step := range 50_000 {
		id := "a=" + strconv.Itoa(random.IntN(1+step%700))
		if got := p.get(id, hashOf(id)); got != want[id] {
			t.Fatalf("step %d: %s has %q, and not %q", step, id, got, want[id])
		}
		if want[id] = strings.Repeat("\n \x00", random.IntN(3)*random.IntN(100)); want[id] == "" {
			delete(want, id)
		}
		p.set(id, hashOf(id), want[id])
	}
	size := 0
	for id, value := range want {
		size += lineBytes + len(id) + len(value)
	}
	if !maps.Equal(maps.Collect(p.all()), want) || p.text.Len() > 3*size {
		t.Errorf("it differs from a map, or takes %d bytes for %d", p.text.Len(), size)
	}
}
