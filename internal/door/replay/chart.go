package replay

import (
	"iter"
	"math"
	"slices"
	"time"
)

// share is a percentage, for the length of a bar.
func share(part, whole int64) float64 { return math.Round(1e4*float64(part)/float64(whole)) / 100 }

// roundNumbers gives each of the digits times 1, then times 10, and so on without end.
func roundNumbers(digits ...int64) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		for power := int64(1); ; power *= 10 {
			for _, digit := range digits {
				if !yield(digit * power) {
					return
				}
			}
		}
	}
}

// A timeChart has a bar for each step of a timeline.
type timeChart struct {
	Step string
	// Limit is 0 in the chart of requests. In a chart of use, Allowed is the use up to it, and Denied the rest.
	Limit int64
	Top   int64   // the count at the chart's top
	Grid  []int64 // the counts that have a line
	Bars  []timeBar
}

type timeBar struct {
	Start           string
	Tick            string // on the axis, for a few
	Allowed, Denied int64
}

// Total is the height of the bar.
func (b timeBar) Total() int64 { return b.Allowed + b.Denied }

// RequestsChart has the allowed and the denied requests.
func (r *Report) RequestsChart() *timeChart { return newTimeChart(&r.timeline, 0) }

// UseChart has the highest use of any key. It is nil for a limit on requests.
func (r RuleReport) UseChart() *timeChart {
	if r.Peak == nil || r.Cost == nil {
		return nil
	}
	// Steps that are shorter than the period would show each window filling up. That is of use only if there are few.
	const fewPeriods = 10
	t, period := r.Peak.overTime, int64(r.rule.Period/time.Second)
	for t.length < period && t.length*int64(len(t.steps)) > fewPeriods*period {
		t.lengthenSteps()
	}
	return newTimeChart(&t, r.rule.Count)
}

func newTimeChart(t *timeline, limit int64) *timeChart {
	const gridLines = 5
	chart := &timeChart{Step: describeSpan(time.Duration(t.length) * time.Second), Limit: limit}
	tickGap, layout := chooseTicks(t)
	highest := limit
	for i, s := range t.steps {
		start := time.Unix((t.first+int64(i))*t.length, 0).UTC()
		bar := timeBar{Start: start.Format(time.DateTime), Allowed: s.allowed, Denied: s.denied}
		if limit > 0 {
			bar.Allowed, bar.Denied = min(s.highest, limit), max(0, s.highest-limit)
		}
		if start.Unix()%tickGap == 0 {
			bar.Tick = start.Format(layout)
		}
		chart.Bars = append(chart.Bars, bar)
		highest = max(highest, bar.Allowed+bar.Denied)
	}
	for gap := range roundNumbers(1, 2, 5) {
		if gap*gridLines < highest {
			continue
		}
		for chart.Top < highest {
			chart.Top += gap
			chart.Grid = append(chart.Grid, chart.Top)
		}
		break
	}
	return chart
}

// chooseTicks returns the seconds between the labels of the time axis, and their layout.
func chooseTicks(t *timeline) (gap int64, layout string) {
	const mostTicks, minute, day = 8, 60, 24 * 60 * 60
	span := t.length * int64(len(t.steps))
	gap = t.length
	for growths := t.growths; gap*mostTicks < span; growths++ {
		gap *= growth(growths)
	}
	switch {
	case gap < minute:
		return gap, time.TimeOnly
	case gap >= day:
		return gap, time.DateOnly
	case span > day:
		return gap, "2 Jan 15:04"
	}
	return gap, "15:04"
}

// A peakChart is a histogram of a rule's keys, by their peak use.
type peakChart struct {
	*Peak
	Count   int64 // the limit
	Bins    []peakBin
	Tallest int64
}

// A peakBin has the keys whose peak is above the last bin's, and at most UpTo.
type peakBin struct {
	UpTo, Keys int64
	Within     string // the share of the keys that are in this bin or an earlier one
}

// PeakChart is nil for a limit of 0.
func (r RuleReport) PeakChart() *peakChart {
	if r.Peak == nil {
		return nil
	}
	chart, peaks := &peakChart{Peak: r.Peak, Count: r.rule.Count}, r.Peak.sorted
	before := 0
	for _, edge := range binEdges(peaks[0], chart.Highest, chart.Count) {
		within, _ := slices.BinarySearch(peaks, edge+1)
		keys := int64(within-before) * chart.weight
		chart.Bins = append(chart.Bins, peakBin{UpTo: edge, Keys: keys, Within: percent(int64(within), int64(len(peaks)))})
		chart.Tallest, before = max(chart.Tallest, keys), within
	}
	return chart
}

// binEdges returns the limit, and round numbers that span the peaks: the finest that fit.
func binEdges(lowest, highest, limit int64) (edges []int64) {
	const mostBins = 9
	for _, digits := range [][]int64{{1, 2, 5}, {1, 3}, {1}} {
		edges = []int64{limit}
		for edge := range roundNumbers(digits...) {
			if edge >= lowest && edge != limit {
				edges = append(edges, edge)
			}
			if edge >= highest {
				break
			}
		}
		if len(edges) <= mostBins {
			break
		}
	}
	slices.Sort(edges)
	return edges
}
