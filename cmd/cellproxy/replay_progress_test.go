package main

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongReplayShowsProgress(t *testing.T) {
	for _, c := range []struct {
		size     int64
		requests int64
		terminal bool
		lasts    time.Duration
		want     string
	}{
		{4e6, 0, true, 900 * time.Millisecond, ""},
		{4e6, 0, false, 15 * time.Second, "Reading: 25% of 4.0 MB\nReading: 25% of 4.0 MB\n"},
		{4e6, 8, false, 2 * time.Second, "Replaying: 25% of 8 requests\n"},
		{0, 0, true, 1100 * time.Millisecond, "\r\x1b[KReading: 1.0 MB\r\x1b[K"},
	} {
		synctest.Test(t, func(t *testing.T) {
			progress := &replayProgress{size: c.size}
			_, _ = io.Copy(io.Discard, progress.counting(strings.NewReader(strings.Repeat("x", 1e6))))
			progress.deciding(2, c.requests)
			var out strings.Builder
			stop := showProgress(progress, &out, c.terminal)
			time.Sleep(c.lasts)
			stop()
			if out.String() != c.want {
				t.Errorf("got %q, want %q", out.String(), c.want)
			}
		})
	}
}
