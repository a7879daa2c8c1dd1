package snapshot

import (
	"testing"
	"time"
)

const (
	noon = 1_800_014_400 // in Unix seconds
	hour = 3600
)

// charges makes a key of each kind whose state has the times of calls, and one that has a window.
const charges = `
	CL.LIMIT gcra 1 10m => 0 1 0 0 600000 0
	CL.LIMIT log 1 10m USING log => 0 1 0 0 600000 0
	CL.ACQUIRE permits 1 10m a => 0 1 0 0
	RL.REDUCE bucket 1 600 => 1
	CL.LIMIT month 1 1mo USING calendar => 0 1 0 0 1425600000 0`

func TestSettingTheSystemsClockNeitherForgivesNorProlongsADebt(t *testing.T) {
	for name, tt := range map[string]struct{ setBy, restart int64 }{
		"not set":                  {0, noon},
		"forward while running":    {hour, noon + hour},
		"back while running":       {-hour, noon - hour},
		"back while stopped":       {0, noon - hour},
		"back by years, at a boot": {0, 1_000_000_000},
	} {
		t.Run(name, func(t *testing.T) {
			var file []byte
			at(t, noon, func(t *testing.T) {
				store := newStore()
				in(store, 0).Play(t, charges)
				file = save(store, func() time.Time { return time.Now().Add(time.Duration(tt.setBy) * time.Second) })
			})
			at(t, tt.restart, func(t *testing.T) {
				p := in(load(t, file), 0)
				time.Sleep(10*time.Minute - time.Millisecond)
				p.Play(t, `
					CL.LIMIT gcra 1 10m => 1 1 0 1 1 0
					CL.LIMIT log 1 10m USING log => 1 1 0 1 1 0
					CL.ACQUIRE permits 1 10m b => 1 1 0 1
					RL.GET bucket 1 600 => 0`)
				time.Sleep(time.Millisecond)
				p.Play(t, `
					CL.LIMIT gcra 1 10m => 0 1 0 0 600000 0
					CL.LIMIT log 1 10m USING log => 0 1 0 0 600000 0
					CL.ACQUIRE permits 1 10m b => 0 1 0 0
					RL.GET bucket 1 600 => 1`)
				if text, life := p[0].Text(t, "month"), p[0].Life(t, "month"); text != "c:2678400000:1801440000000:1" || life != 1425000*time.Second {
					t.Errorf("the month is %s, with %v left", text, life)
				}
			})
		})
	}
}

func TestTimePassesWhileTheProcessIsDown(t *testing.T) {
	var file []byte
	at(t, noon, func(t *testing.T) {
		store := newStore()
		in(store, 0).Play(t, charges)
		file = save(store, time.Now)
	})
	at(t, noon+240, func(t *testing.T) {
		in(load(t, file), 0).Play(t, "CL.LIMIT gcra 1 10m => 1 1 0 360000 360000 0")
	})
	at(t, noon+hour, func(t *testing.T) {
		store, held, err := tryLoad(file)
		if err != nil || held.keys != 1 || held.expired != 4 || store.Held() != 1 {
			t.Fatalf("%+v with a weight of %d, %v", held, store.Held(), err)
		}
		in(store, 0).Play(t, "CL.LIMIT month 1 1mo USING calendar => 1 1 0 1422000000 1422000000 0")
	})
}

func TestTwoSavesAndThePauseBetweenThemFitTheInterval(t *testing.T) {
	const interval = 10 * time.Second
	for took, want := range map[time.Duration]time.Duration{
		0: interval, 2 * time.Second: 5 * time.Second, 4 * time.Second: time.Second, 8 * time.Second: 2 * time.Second,
	} {
		if pause, fits := pauseAfter(took, interval); pause != want || fits != (took <= 4*time.Second) {
			t.Errorf("after a save of %v: a pause of %v, and fits is %t", took, pause, fits)
		}
	}
}
