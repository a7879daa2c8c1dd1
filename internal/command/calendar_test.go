package command_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
)

func TestAnUnknownZoneIsRefused(t *testing.T) {
	places := limitstest.Start(t)
	for _, zone := range []string{"Mars/Olympus", "america/new_york", "Local", "localtime", "America", "../UTC", "+02:00", ""} {
		if got := places[:2].Do(t, "CL.LIMIT", "k", "1", "1d", "USING", "calendar", "ZONE", zone); !strings.Contains(got, "use an IANA name") {
			t.Errorf("%q: %s", zone, got)
		}
	}
	places[2:].Play(t, `
		CL.LIMIT k 1 1d USING calendar ZONE Asia/Tokyo => ERR the script has no time zones: remove ZONE to count in UTC, or call cellproxy
		CL.LIMIT k 1 1d USING calendar ZONE UTC AT 0   => 0 1 0 0 86400000 0`)
}

// midYear returns a yearly period whose edges are months from now, and those edges.
func midYear() (period string, start, end time.Time) {
	year, month, _ := time.Now().UTC().Date()
	start = time.Date(year, month-6, 1, 0, 0, 0, 0, time.UTC)
	return "1y USING calendar SINCE " + start.Format(time.DateOnly), start, start.AddDate(1, 0, 0)
}

func TestRedisClockChoosesThePeriod(t *testing.T) {
	p := limitstest.Start(t)[1]
	period, start, end := midYear()
	stored := fmt.Sprintf("c:%d:%d:1", end.Sub(start).Milliseconds(), end.UnixMilli())
	for _, test := range []struct {
		proxyClock    time.Time
		reply, stored string
	}{
		{start.Add(-time.Second), "0 5 4 0 ", stored},
		{end.Add(time.Second), "0 5 4 0 ", stored},
		{end.AddDate(1, 0, 0), "ERR the clocks of cellproxy and Redis", ""},
	} {
		// A log takes the script that serves every algorithm.
		for _, option := range []string{"", "AND other 9 1ms USING log"} {
			var eval batch.Eval
			c := parse(t, p, "CL.LIMIT k 5 %s %s", period, option)
			synctest.Test(t, func(*testing.T) {
				time.Sleep(time.Until(test.proxyClock))
				eval.Hold(c)
				eval.Seal(time.Now())
			})
			p.Client.Del(t.Context(), "k")
			reply, err := p.Client.Eval(t.Context(), eval.Script.Body, eval.Keys, eval.Args[0], eval.Args[1]).Text()
			got := fmt.Sprint(err)
			if err == nil {
				eval.Settle([]byte(reply))
				got = limitstest.Reply(c)
			}
			if !strings.HasPrefix(got, test.reply) || p.Text(t, "k") != test.stored {
				t.Errorf("with the proxy at %v %s: got %s, and stored %q", test.proxyClock, option, got, p.Text(t, "k"))
			}
		}
	}
}

func TestTheBatchForCalendarsEqualsTheStandaloneScript(t *testing.T) {
	places := limitstest.Start(t)[1:]
	period, start, end := midYear()
	length, ends := end.Sub(start).Milliseconds(), end.UnixMilli()
	for seed := range uint64(30) {
		r := rand.New(rand.NewPCG(seed, 6))
		keys := []string{fmt.Sprint(seed, "a"), fmt.Sprint(seed, "b"), fmt.Sprint(seed, "c")}
		for _, key := range keys {
			value := fmt.Sprintf("c:%d:%d:%d", length, pick(r, ends, ends, ends-length, ends+length, ends+day), r.IntN(12))
			setup := pick(r, []any{"DEL", key}, []any{"RPUSH", key, "x"}, []any{"SET", key, "f:1:2:3"}, []any{"SET", key, value}, []any{"SET", key, value})
			for _, p := range places {
				p.Client.Do(t.Context(), setup...)
			}
		}
		var lines []string
		var calls []*engine.Call
		for len(lines) < 20 {
			line := fmt.Sprintf("CL.LIMIT %s %d %s COST %d", pick(r, keys...), pick(r, 9, 9, 20), period, 1+r.IntN(3))
			for range pick(r, 1, 1, 4) {
				lines, calls = append(lines, line), append(calls, parse(t, places[0], "%s", line))
			}
		}
		places[0].Decide(t, calls...)
		for i, line := range lines {
			// The times in a reply depend on the clock.
			if got, want := limitstest.Reply(calls[i]), places[1].Do(t, strings.Fields(line)...); !slices.Equal(strings.Fields(got)[:3], strings.Fields(want)[:3]) {
				t.Fatalf("seed %d, call %d, %s\n got %s\nwant %s", seed, i, line, got, want)
			}
		}
		for _, key := range keys {
			got, want := places[0].Contents(t, key), places[1].Contents(t, key)
			if lives := places[0].Life(t, key) - places[1].Life(t, key); !slices.Equal(got, want) || lives.Abs() > time.Minute {
				t.Fatalf("seed %d: stored %q, want %q; their lives differ by %v", seed, got, want, lives)
			}
		}
	}
}
