package outage

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// The fault test's writes: each lands once at most, in the database that its
// client last asked for, and a transaction lands whole or not at all.

const faultDatabases = 4

// A faultWrite is an INCR, or a transaction of two with a limiter call between.
// Its keys are its own.
type faultWrite struct {
	name        string
	db          int
	transaction bool

	sent  time.Time
	reply string // to the last command; empty if the connection ended first
}

// keys are the first counter, the second and the limit.
func (w *faultWrite) keys() []string {
	return []string{w.name + ":first", w.name + ":second", w.name + ":limit"}
}

func (w *faultWrite) commands() []string {
	keys := w.keys()
	if !w.transaction {
		return []string{"INCR " + keys[0]}
	}
	return []string{"MULTI", "INCR " + keys[0], "CL.THROTTLE " + keys[2] + " 9 1 3600", "INCR " + keys[1], "EXEC"}
}

// whole is the reply to the write when it succeeds, and how often it then changes each key.
func (w *faultWrite) whole() (reply string, changes [3]int) {
	if !w.transaction {
		return "1", [3]int{1, 0, 0}
	}
	return "[1 [0 10 9 -1 3600] 1]", [3]int{1, 1, 1}
}

// keepWriting uses one connection until it ends. Like a client that pipelines,
// it takes each SELECT for granted, and carries on after errors.
func (r *faultRound) keepWriting(ctx context.Context, random *rand.Rand, w *harness.Wire) (history []*faultWrite) {
	for db := 0; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		var commands []string
		if random.IntN(3) == 0 {
			db = random.IntN(faultDatabases)
			commands = append(commands, fmt.Sprint("SELECT ", db))
		}
		write := &faultWrite{name: fmt.Sprintf("write:%s:%d", r.name, r.serial.Add(1)), db: db, transaction: random.IntN(3) == 0}
		write.sent, history = time.Now().Round(0), append(history, write)
		replies, err := w.Try(append(commands, write.commands()...)...)
		if os.IsTimeout(err) {
			r.t.Errorf("%v got no reply", write.commands())
		}
		if err != nil {
			return history
		}
		write.reply = replies[len(replies)-1]
		if want, _ := write.whole(); write.reply != want && !slices.ContainsFunc(replies, isFaultsError) {
			r.t.Errorf("%v got %q", write.commands(), replies)
		}
		// Client libraries take this to mean that the master has moved.
		if strings.Contains(strings.Join(replies, " "), "READONLY") {
			return history
		}
	}
	return history
}

// checkWrites looks for each write's keys in every database.
func (r *faultRound) checkWrites(admin *harness.Wire, history []*faultWrite) {
	var wrong []string
	for db := range faultDatabases {
		admin.Expect(fmt.Sprint("SELECT ", db), "OK")
		for writes := range slices.Chunk(history, 200) {
			args := []string{"MGET"}
			for _, w := range writes {
				args = append(args, w.keys()...)
			}
			admin.WriteRaw(resp.AppendCommand(nil, args...))
			values := admin.Value().Items
			for i, w := range writes {
				if problem := w.problem(db, values[3*i:]); problem != "" {
					wrong = append(wrong, fmt.Sprintf("%v in database %d got %q, and %s", w.commands(), w.db, w.reply, problem))
				}
			}
		}
	}
	if len(wrong) > 0 {
		r.t.Errorf("%d problems in %d writes, among them:\n%s", len(wrong), len(history), strings.Join(wrong[:min(len(wrong), 10)], "\n"))
	}
	if !slices.ContainsFunc(history, func(w *faultWrite) bool { return w.db > 0 && w.transaction && w.acknowledged() }) {
		r.t.Error("no transaction succeeded after a SELECT")
	}
}

func (w *faultWrite) acknowledged() bool {
	reply, _ := w.whole()
	return w.reply == reply
}

// problem judges the values of the write's keys in one database. It is empty if they are right.
func (w *faultWrite) problem(db int, values []resp.Value) string {
	first, _ := resp.ParseInt(values[0].Text)
	second, _ := resp.ParseInt(values[1].Text)
	changes := [3]int{int(first), int(second), hourlyCharges(values[2].Text, w.sent)}
	_, whole := w.whole()
	landed := changes != [3]int{}
	switch {
	case landed && db != w.db:
		return fmt.Sprint("landed in database ", db)
	case landed && changes != whole:
		return fmt.Sprintf("changed its keys %v times", changes)
	case !landed && db == w.db && w.acknowledged():
		return "is not there"
	}
	return ""
}
