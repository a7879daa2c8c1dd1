package calendar_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/dev/algorithmtest"
)

// limit allows five in each period.
func limit(t *testing.T, period, zone string) algorithm.Limit {
	schedule, periodOK := calendar.ParsePeriod(period)
	var zoneOK bool
	if schedule.Zone, zoneOK = calendar.FindZone(zone); !periodOK || !zoneOK {
		t.Fatal(period, zone)
	}
	return calendar.NewLimit(5, schedule)
}

func TestFiveAMonth(t *testing.T) {
	algorithmtest.Run(t, limit(t, "1mo", "UTC"), map[string][]algorithmtest.Step{
		"January and February differ in length": {
			{At: 30 * day, Cost: 5, Reset: day, Stored: "c:2678400000:2678400000:5"},
			{At: 31*day - 1, Cost: 1, Denied: true, Wait: 1, Reset: 1},
			{At: 31 * day, Cost: 1, Remaining: 4, Reset: 28 * day},
		},
		"a call from an earlier month counts in the newest": {
			{At: 31 * day, Cost: 1, Remaining: 4, Reset: 28 * day},
			{At: 30 * day, Cost: 1, Remaining: 3, Reset: 29 * day},
		},
		"another zone starts afresh": {
			{At: day, Cost: 5, Reset: 30 * day},
			{Under: limit(t, "1mo", "Etc/GMT-12"), At: day, Cost: 1, Remaining: 4, Reset: 29*day + day/2},
		},
		"a carried count denies until the new period ends": {
			{At: day, Cost: 5, Reset: 30 * day},
			{Under: algorithmtest.Carrying(limit(t, "1d", "UTC")), At: 2 * day, Cost: 1, Denied: true, Wait: day, Reset: day},
			{Under: algorithmtest.Carrying(limit(t, "1d", "UTC")), At: 3 * day, Cost: 1, Remaining: 4, Reset: day},
		},
	})
}

func TestAPeriodIsAWholeNumberWithAUnitOfUpTo200Years(t *testing.T) {
	for text, valid := range map[string]bool{
		"1d": true, "2W": true, "+3mo": true, "200y": true, "2400mo": true,
		"201y": false, "73001d": false, "0d": false, "-1d": false, "1m": false, "mo": false, "1.5y": false, "7": false,
	} {
		if _, ok := calendar.ParsePeriod(text); ok != valid {
			t.Errorf("%q is taken: %v", text, ok)
		}
	}
}
