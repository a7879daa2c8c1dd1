package replay

import "time"

// maxSteps bounds a timeline.
const maxSteps = 160

// growth is the nth factor by which a step is lengthened. From 1 s, the factors make 5 s, 10 s,
// 30 s, 1 min, 2 min, 10 min, 30 min, 1 h, 2 h, 6 h, 12 h and 1 d. After those a step doubles.
func growth(n int) int64 {
	factors := []int64{5, 2, 3, 2, 2, 5, 3, 2, 2, 3, 2, 2}
	return factors[min(n, len(factors)-1)]
}

// A timeline counts requests in steps of one length, which grows with the log.
// Step n begins n lengths after the Unix epoch.
type timeline struct {
	length  int64 // in seconds
	first   int64 // the number of steps[0]
	steps   []step
	growths int
}

// A step has its numbers of requests, or in a limit's own timeline the highest use of any key.
type step struct{ allowed, denied, highest int64 }

// stepAt takes Unix nanoseconds that never go back.
func (t *timeline) stepAt(now int64) *step {
	now /= int64(time.Second)
	if t.length == 0 {
		t.length, t.first = 1, now
	}
	for now/t.length-t.first >= maxSteps {
		t.lengthenSteps()
	}
	return t.at(now / t.length)
}

func (t *timeline) at(number int64) *step {
	for int64(len(t.steps)) <= number-t.first {
		t.steps = append(t.steps, step{})
	}
	return &t.steps[number-t.first]
}

func (t *timeline) lengthenSteps() {
	factor := growth(t.growths)
	longer := timeline{length: t.length * factor, first: t.first / factor, growths: t.growths + 1}
	for i, short := range t.steps {
		long := longer.at((t.first + int64(i)) / factor)
		long.allowed += short.allowed
		long.denied += short.denied
		long.highest = max(long.highest, short.highest)
	}
	*t = longer
}
