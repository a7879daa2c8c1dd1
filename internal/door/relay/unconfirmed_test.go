package relay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
)

func callOn(keys ...string) *engine.Call {
	c := new(engine.Call)
	for _, key := range keys {
		c.Add(key, algorithm.Limit{}, 1)
	}
	return c
}

func TestACallIsAffectedOnlyByWhatIsUnanswered(t *testing.T) {
	var u unconfirmed
	u.noteBarrier("flushall", 1)
	u.noteKey(hashKey("a"), 2, 0)
	tests := []struct {
		name     string
		call     *engine.Call
		answered int64
		want     bool
	}{
		{"behind a barrier", callOn("b"), 0, true},
		{"behind a command on another key", callOn("b"), 1, false},
		{"behind a command on its second key", callOn("b", "a"), 1, true},
		{"after that is answered", callOn("a"), 2, false},
	}
	for _, tt := range tests {
		if got := u.affects(tt.call, tt.answered); got != tt.want {
			t.Errorf("%s: got %v", tt.name, got)
		}
	}
}

func TestKeysInUseTakeBoundedMemory(t *testing.T) {
	const keys = 10 * maxKeys
	var answering, stuck unconfirmed
	for i := range int64(keys) {
		answering.noteKey(hashKey(fmt.Sprint(i)), i+1, i)
		stuck.noteKey(hashKey(fmt.Sprint(i)), i+1, 0)
	}
	if len(answering.keys) > maxKeys || answering.affects(callOn("other"), keys-1) {
		t.Errorf("while Redis answers, %d keys are kept, or they hold up other calls", len(answering.keys))
	}
	if len(stuck.keys) > 2*maxKeys || !stuck.affects(callOn("0"), 0) {
		t.Errorf("while it does not, %d keys are kept, or the first is forgotten", len(stuck.keys))
	}
}

func TestATransactionIsAssumedFromMultiUntilRedisSaysOtherwise(t *testing.T) {
	for commands, want := range map[string]bool{
		"multi": true, "multi get": true, "multi exec": false, "multi discard": false, "multi reset": false, "exec multi": true,
	} {
		var u unconfirmed
		for name := range strings.FieldsSeq(commands) {
			u.noteBarrier(name, 1)
		}
		if u.inMulti != want {
			t.Errorf("after %s, inMulti is %v", commands, u.inMulti)
		}
		if u.confirm(new(session.New())); u.inMulti {
			t.Errorf("after %s was refused, a transaction is still assumed", commands)
		}
	}
}
