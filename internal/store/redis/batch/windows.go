package batch

import (
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/algorithm/calendar"
	"github.com/cellproxy/cellproxy/internal/algorithm/fixed"
	"github.com/cellproxy/cellproxy/internal/algorithm/sliding"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

var windowsScript = script.New("windows")

// windowForms are for one charge to a limit that counts in windows. Each
// algorithm has its own, so that all calls on a key agree on what it holds.
var windowForms = map[*algorithm.Algorithm]*form{
	fixed.Algorithm:    {script: windowsScript, keyed: &keyed{addWindow, settleWindows}},
	sliding.Algorithm:  {script: windowsScript, keyed: &keyed{addWindow, settleWindows}},
	calendar.Algorithm: {script: script.New("calendars"), keyed: &keyed{addCalendar, settleWindows}},
}

// lengthBits is what calendars.lua has for a period's seconds: enough for two years.
const lengthBits = 26

// windowForm returns nil for a call that those scripts cannot take.
func windowForm(c *engine.Call) *form {
	charge := &c.Charges[0]
	l := &charge.Limit
	// Shadow and Quota make no difference to how a lone limit counts.
	switch {
	case len(c.Charges) > 1, c.Peek, c.Replay:
		return nil
	case charge.Cost < 1, charge.Cost > l.Capacity:
		return nil
	case countsDenial(c) && l.Algorithm != fixed.Algorithm:
		return nil
	}
	if l.Algorithm == sliding.Algorithm && l.Capacity >= algorithm.MaxInteger/l.Period {
		return nil // the weight of the previous window would not be exact
	}
	if l.Algorithm == calendar.Algorithm && l.Period/1000 >= 1<<lengthBits {
		return nil
	}
	return windowForms[l.Algorithm]
}

// countsDenial reports whether a lone charge counts even if it is denied.
func countsDenial(c *engine.Call) bool { return c.Charges[0].Force || c.Strict }

func addWindow(steps []step, c *engine.Call) []step {
	charge := &c.Charges[0]
	kind := flag(charge.Limit.Algorithm == sliding.Algorithm) + 2*flag(countsDenial(c)) + 4*flag(charge.Limit.Carry) // see windows.lua
	return addStep(steps, [4]int64{charge.Cost, charge.Limit.Capacity, charge.Limit.Period, int64(kind)})
}

func addCalendar(steps []step, c *engine.Call) []step {
	charge := &c.Charges[0]
	before, edge, after := calendar.Around(charge.Limit.Schedule, time.Now().UnixMilli())
	lengths := int64(flag(charge.Limit.Carry))<<(2*lengthBits) + (edge-before)/1000<<lengthBits + (after-edge)/1000
	return addStep(steps, [4]int64{charge.Cost, charge.Limit.Capacity, edge, lengths})
}

func settleWindows(e *Eval, ch chain, line keyLine, now int64) {
	var readErr, writeErr error
	window, ok := parseWindow(line.stored)
	switch {
	case line.stored == "-" && line.problem != "" && !strings.HasPrefix(line.problem, "WRONGTYPE"):
		readErr = rediserr.New(line.problem)
	case !ok:
		readErr = algorithm.ForeignError(e.entries[ch.first].call.Charges[0].Limit.Algorithm.Name)
	case line.problem != "":
		writeErr = rediserr.New(line.problem)
	}
	for c := range e.calls(ch) {
		c.Err = readErr
		if readErr != nil {
			continue
		}
		charge := &c.Charges[0]
		verdict, next, life := charge.Limit.Algorithm.Count(window, charge.Limit, c.Request(0, now))
		charge.Verdict = verdict
		charge.Verdict.Remaining = max(0, charge.Verdict.Remaining)
		switch {
		case life == 0:
		case writeErr != nil:
			c.Err = writeErr
		default:
			window = next
		}
	}
}

// parseWindow reads "0" for no window, or a letter and then the window's numbers, with colons between.
func parseWindow(stored string) (w algorithm.Window, ok bool) {
	_, rest, ok := strings.Cut(stored, ":")
	for _, field := range [...]*int64{&w.Period, &w.Number, &w.Current, &w.Previous} {
		if ok && rest != "" {
			var text string
			text, rest, _ = strings.Cut(rest, ":")
			*field, ok = parseDigits(text)
		}
	}
	return w, ok || stored == "0"
}
