package calendar_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// These tests also run the algorithm's Lua, on Redis.

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }

const day = 86_400_000

func TestWhenACalendarResets(t *testing.T) {
	all := limitstest.Start(t)
	for _, test := range []struct{ name, period, at, resets string }{
		{"a month ends with its last day", "1mo", "2027-02-28T23:59:59Z", "2027-03-01T00:00:00Z"},
		{"a week begins on Monday", "1w", "2027-01-07T12:00:00Z", "2027-01-11T00:00:00Z"},
		{"the first week began before 1970", "1w", "1970-01-01T00:00:00Z", "1970-01-05T00:00:00Z"},
		{"three months are a quarter", "3mo", "2027-05-05T00:00:00Z", "2027-07-01T00:00:00Z"},
		{"a leap year is whole", "1y", "2028-12-31T12:00:00Z", "2029-01-01T00:00:00Z"},
		{"a 31st falls on 28 February", "1mo SINCE 2027-01-31", "2027-01-31T00:00:00Z", "2027-02-28T00:00:00Z"},
		{"and on 31 March again", "1mo SINCE 2027-01-31", "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z"},
		{"SINCE may lie ahead", "2w SINCE 2027-03-03", "2027-02-10T00:00:00Z", "2027-02-17T00:00:00Z"},
		{"a leap day falls on the 28th", "1y SINCE 2028-02-29", "2028-03-01T00:00:00Z", "2029-02-28T00:00:00Z"},
		{"a day in spring has 23 hours", "1d ZONE America/New_York", "2027-03-14T05:00:00Z", "2027-03-15T04:00:00Z"},
		{"a day in autumn has 25", "1d ZONE America/New_York", "2027-11-07T04:00:00Z", "2027-11-08T05:00:00Z"},
		{"a day with no midnight begins at one", "1d ZONE America/Sao_Paulo", "2017-10-15T02:30:00Z", "2017-10-15T03:00:00Z"},
		{"a day with two begins at the first", "1d ZONE America/Havana", "2017-11-05T03:30:00Z", "2017-11-05T04:00:00Z"},
		{"and goes on at the second", "1d ZONE America/Havana", "2017-11-05T04:30:00Z", "2017-11-06T05:00:00Z"},
		{"a day that a zone left out is no period", "1d ZONE Pacific/Apia", "2011-12-30T10:00:00Z", "2011-12-31T10:00:00Z"},
		{"a billing day is in its zone", "1mo ZONE Asia/Kolkata SINCE 2027-01-15", "2027-02-14T18:00:00Z", "2027-02-14T18:30:00Z"},
	} {
		t.Run(test.name, func(t *testing.T) {
			places, at, resets := all, millis(t, test.at), millis(t, test.resets)
			if strings.Contains(test.period, "ZONE") {
				places = all[:2]
			}
			limit := fmt.Sprintf("CL.LIMIT %s 1 %s USING calendar AT", strings.ReplaceAll(test.name, " ", "-"), test.period)
			places.Play(t, fmt.Sprintf("%s %d => 0 1 0 0 %d 0\n%s %d => 1 1 0 1 1 0", limit, at, resets-at, limit, resets-1))
			if got := places.Do(t, strings.Fields(fmt.Sprintf("%s %d", limit, resets))...); !strings.HasPrefix(got, "0 ") {
				t.Errorf("the next period starts with %s", got)
			}
		})
	}
}

func millis(t *testing.T, text string) int64 {
	t.Helper()
	when, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return when.UnixMilli()
}

func TestMonthsEndWhereAWalkThroughTheDaysDoes(t *testing.T) {
	const maxAt = 2_900_000_000_000
	places, r := limitstest.Start(t), rand.New(rand.NewPCG(8, 9))
	for range 200 {
		months, at := []int{1, 1, 2, 3, 12}[r.IntN(5)], r.Int64N(maxAt)
		since := time.Date(1900+r.IntN(250), time.Month(1+r.IntN(12)), []int{1, 15, 28, 29, 30, 31}[r.IntN(6)], 0, 0, 0, 0, time.UTC)
		begins := func(date time.Time) bool {
			isLast := date.AddDate(0, 0, 1).Day() == 1
			return (date.Month()-since.Month())%time.Month(months) == 0 && (date.Day() == since.Day() || isLast && date.Day() < since.Day())
		}
		end := time.UnixMilli(at - at%day + day).UTC()
		for !begins(end) {
			end = end.AddDate(0, 0, 1)
		}
		places.Play(t, fmt.Sprintf("CL.LIMIT k 1 %dmo USING calendar SINCE %s PEEK AT %d => 0 1 0 0 %d 0",
			months, since.Format(time.DateOnly), at, end.UnixMilli()-at))
	}
}

func TestAnotherScheduleStartsAfresh(t *testing.T) {
	limitstest.Start(t).Play(t, `
		CL.LIMIT k 2 1mo USING calendar AT 86400000                  => 0 2 1 0 2592000000 0
		CL.LIMIT k 2 1mo USING calendar SINCE 2027-05-01 AT 86400000 => 0 2 0 0 2592000000 0
		CL.LIMIT k 2 1mo USING calendar SINCE 2027-05-02 AT 86400000 => 0 2 1 0 2678400000 0`)
}
