package batch

import (
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

// These take the place of batch.lua for one call of one limit. loneScript is for
// plain GCRA, and has the layout of this file's functions.
var loneScript, loneWindowScript = script.New("lone"), script.New("lone_window")

// fitsLone reports whether loneScript can take a call of one limit.
func fitsLone(c *engine.Call) bool {
	const exactSpan = 1 << 52 // 52 days of nanoseconds, to which Lua can add and stay exact
	if !c.PlainGCRA() || c.Extra > 0 {
		return false
	}
	charge := c.GCRA(0)
	return charge.Cost >= 0 && charge.Tolerance()+charge.MaxWait < exactSpan
}

func appendLone(dst []byte, c *engine.Call, now time.Time) []byte {
	charge := c.GCRA(0)
	if !charge.Writes() {
		return appendDoubles(dst, now.UnixMicro(), 0, -1)
	}
	add := charge.Increment()
	return appendDoubles(dst, now.UnixMicro(), add, charge.Tolerance()+charge.MaxWait-add)
}

func settleLone(c *engine.Call, reply string) (clock string) {
	digits := strings.TrimLeft(reply, "RC")
	debt, err := strconv.ParseInt(digits, 10, 64)
	switch {
	case reply == "-":
		c.Err = cell.ErrNotArrival
	case err != nil || debt < 0:
		c.Err = errReply
	default:
		var res cell.Result
		charge := c.GCRA(0)
		charge.Decide(debt, 0, &res)
		res.SetVerdict(&c.Charges[0].Verdict)
		c.Err = nil
	}
	return strings.TrimSuffix(reply, digits)
}
