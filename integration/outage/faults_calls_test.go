package outage

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// The fault test's limiter calls: no reply goes astray, no call is charged
// twice, and no limit is exceeded.

// The limit that all callers of a round share.
const (
	sharedBurst    = 20
	sharedInterval = 10 * time.Millisecond
)

// A faultCall is a request whose reply tells it from all others, and what came of it.
type faultCall struct {
	args []string
	// The reply is want, or else any decision on a limit of this size.
	want  string
	limit int
	// rule is the one that a CL.CHECK meets.
	rule string
	// once is a key that no other call charges.
	once   string
	shared bool

	sent, received time.Time // by the wall clock, as Redis's time is
	reply          string    // empty if the connection ended first
}

func (c *faultCall) decided() bool { return c.reply != "" && c.reply[0] != '-' }

func (r *faultRound) nextCall(random *rand.Rand) *faultCall {
	n := int(r.serial.Add(1))
	switch kind := random.IntN(10); {
	case kind == 0: // the calls behind it go in place
		token := fmt.Sprint("token:", n)
		return &faultCall{args: []string{"ECHO", token}, want: token}
	case kind == 1:
		rule := ruleAlgorithms[random.IntN(len(ruleAlgorithms))]
		return &faultCall{args: []string{"CL.CHECK", "faults", rule + "=" + r.name}, limit: ruleCount, rule: rule}
	case kind < 5:
		args := strings.Fields(fmt.Sprintf("CL.THROTTLE shared:%s %d %d 1", r.name, sharedBurst-1, time.Second/sharedInterval))
		return &faultCall{args: args, limit: sharedBurst, shared: true}
	}
	key, burst := fmt.Sprintf("once:%s:%d", r.name, n), 100+n%1_000_000
	args := []string{"CL.THROTTLE", key, strconv.Itoa(burst), "1", "3600"}
	return &faultCall{args: args, want: fmt.Sprintf("[0 %d %d -1 3600]", burst+1, burst), once: key}
}

// converse sends pipelines on one connection until it ends.
func (r *faultRound) converse(ctx context.Context, random *rand.Rand, w *harness.Wire, next func(*rand.Rand) *faultCall) (history []*faultCall) {
	for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		var request []byte
		calls := make([]*faultCall, 1+random.IntN(8))
		for i := range calls {
			calls[i] = next(random)
			calls[i].sent, request = time.Now().Round(0), resp.AppendCommand(request, calls[i].args...)
		}
		history = append(history, calls...)
		_ = w.SetWriteDeadline(time.Now().Add(harness.Patience))
		_, _ = w.Write(request) // a failure shows in the read
		for i, c := range calls {
			frame, err := w.Frame()
			if os.IsTimeout(err) {
				r.t.Errorf("%v got no reply", c.args)
			}
			if err != nil {
				r.failed.Add(int64(len(calls) - i))
				return history
			}
			value, _ := resp.Parse(frame)
			c.reply, c.received = harness.Show(value), time.Now().Round(0)
			r.checkReply(c)
		}
	}
	return history
}

func (r *faultRound) checkReply(c *faultCall) {
	switch {
	case c.reply == c.want || c.limit > 0 && strings.HasPrefix(c.reply[min(2, len(c.reply)):], fmt.Sprintf(" %d ", c.limit)):
		r.decided.Add(1)
	case isFaultsError(c.reply):
		r.failed.Add(1)
	default:
		r.t.Errorf("%v got %s, want %q or a limit of %d", c.args, c.reply, c.want, c.limit)
	}
}

// checkBound holds every stretch of time to the shared limit. A call surely
// falls in a stretch if it was both sent and answered within it.
func (r *faultRound) checkBound(history []*faultCall) int {
	var admitted []*faultCall
	for _, c := range history {
		if c.shared && strings.HasPrefix(c.reply, "[0") {
			admitted = append(admitted, c)
		}
	}
	if len(admitted) == 0 {
		r.t.Error("the shared limit admitted nothing")
	}
	slices.SortFunc(admitted, func(a, b *faultCall) int { return a.received.Compare(b.received) })
	for _, first := range admitted {
		within := 0
		for _, last := range admitted {
			if last.sent.Before(first.sent) {
				continue
			}
			within++
			// Redis's clock drops what is under a microsecond.
			if span := last.received.Sub(first.sent) + time.Microsecond; within > sharedBurst+int(span/sharedInterval) {
				r.t.Fatalf("%d calls were admitted in %v", within, span)
			}
		}
	}
	return len(admitted)
}

// checkCharges reads each key that was for one call, and returns how many were
// charged for a call that failed.
func (r *faultRound) checkCharges(admin *harness.Wire, history []*faultCall) (lost int) {
	history = slices.DeleteFunc(slices.Clone(history), func(c *faultCall) bool { return c.once == "" })
	for calls := range slices.Chunk(history, 500) {
		args := []string{"MGET"}
		for _, c := range calls {
			args = append(args, c.once)
		}
		admin.WriteRaw(resp.AppendCommand(nil, args...))
		values := admin.Value().Items
		for i, c := range calls {
			switch charges := hourlyCharges(values[i].Text, c.sent); {
			case charges > 1 || charges == 0 && c.decided():
				r.t.Errorf("%v got %q, and was charged %d times", c.args, c.reply, charges)
			case charges == 1 && !c.decided():
				lost++
			}
		}
	}
	if lost == 0 {
		r.t.Error("no reply to a call that ran was lost, so a second charge could not have shown")
	}
	return lost
}

// hourlyCharges is how often a key was charged, given its stored arrival time.
// Each charge is an hour, and none came before sent.
func hourlyCharges(stored string, sent time.Time) int {
	if stored == "" {
		return 0
	}
	arrival, _ := strconv.ParseInt(stored, 10, 64)
	return int(max(0, time.Unix(0, arrival).Sub(sent).Round(time.Hour)/time.Hour))
}
