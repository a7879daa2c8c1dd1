package oncall

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine/top"
)

func TestTextCannotSteerATerminal(t *testing.T) {
	for text, want := range map[string]string{
		"user:42":        "user:42",
		"José 東京":        "José 東京",
		"":               `""`,
		"ada ":           `"ada "`,
		`"ada "`:         `"\"ada \""`,
		"a\x1b[2Jb":      `"a\x1b[2Jb"`,
		"a\tb\r\nc":      `"a\tb\r\nc"`,
		"csi\u009b2J":    `"csi\u009b2J"`,
		"raw\x9b\xff":    `"raw\x9b\xff"`,
		"turn\u202eback": `"turn\u202eback"`,
	} {
		if got := printable(text); got != want {
			t.Errorf("%q is shown as %s, want %s", text, got, want)
		}
	}
}

func TestSpansRoundUp(t *testing.T) {
	for ms, want := range map[int64]string{-1: "forever", 0: "-", 999: "999ms", 1001: "2s", 899_001: "15m0s", 90_000_000: "1d1h", 6e12: "69444d10h"} {
		if got := span(ms); got != want {
			t.Errorf("%d ms is %s, want %s", ms, got, want)
		}
	}
}

func TestRatesGoByTheProxysClock(t *testing.T) {
	before := &top.Totals{Uptime: time.Second, Allowed: 10, Denied: 10}
	got := ratesBetween(before, &top.Totals{Uptime: 3 * time.Second, Allowed: 30, Denied: 16, Failed: 4, Fallback: 2})
	if *got != (rates{10, 3, 2, 1}) {
		t.Errorf("got %v", got)
	}
	for _, restarted := range []*top.Totals{{Uptime: time.Millisecond, Allowed: 99, Denied: 99}, {Uptime: time.Minute}} {
		if got := ratesBetween(before, restarted); got != nil {
			t.Errorf("across a restart, the rates are %v", got)
		}
	}
}

func TestTheScreenFitsAndLeavesRoomForKeys(t *testing.T) {
	v := &view{proxies: []proxyRow{{name: "a", rates: &rates{allowed: 5}}, {name: "b", err: errors.New("b: refused")}}}
	for i := range 100 {
		v.keys = append(v.keys, top.DeniedKey{Key: fmt.Sprint("key", i)})
		v.rules = append(v.rules, top.DenyingRule{Rule: fmt.Sprint("rule", i)})
	}
	for height := 1; height < 60; height++ {
		text := frame(v, 80, height)
		if rows := 1 + strings.Count(text, "\n"); rows != height {
			t.Fatalf("%d rows on a screen of %d", rows, height)
		}
		for _, want := range []string{"b: refused", "rule2", "key5"} {
			if height >= 24 && !strings.Contains(text, want) {
				t.Fatalf("a screen of %d lacks %s:\n%q", height, want, text)
			}
		}
	}
}
