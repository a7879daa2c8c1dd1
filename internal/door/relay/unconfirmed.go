package relay

import (
	"hash/maphash"
	"maps"

	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

// unconfirmed is what the sender knows of requests that Redis may not have answered
// yet, and whose effects the session therefore does not show. A request is known by
// the number of its flush, which sender.due compares with the receiver's progress.
type unconfirmed struct {
	// barrier is the last command that no limiter call may pass: any whose keys
	// are not known, or that does more than use them.
	barrier int64
	// blocker is the last command that Redis may wait on for ever.
	blocker int64
	// signIn is the last command that may change the user.
	signIn int64
	// keys has the last use of each key, by its hash.
	keys map[uint64]int64
	// callsInPlace counts the limiter calls that have gone in place since the last barrier.
	callsInPlace int

	// inMulti says that a MULTI has been sent, and nothing yet that would end it.
	inMulti bool
	// sentScripts are the proxy's own that the transaction has sent whole.
	sentScripts []*script.Script
	// subscribes says that the client has a subscription, or has asked for one.
	subscribes bool
	// modifiesNext says that the last command may apply to the next one.
	modifiesNext bool
	// appScripts are the application's that Redis has not taken yet, by the client's SHA.
	appScripts map[string]appscript.Alias

	// needsPassword says that Redis has answered NOAUTH since the client was last read.
	needsPassword bool
	// askedID says that CLIENT ID has been sent since the last sign-in.
	askedID bool
}

// maxKeys is the size at which answered keys are taken out of unconfirmed.keys.
const maxKeys = 4096

var keySeed = maphash.MakeSeed()

func hashKey(key string) uint64 { return maphash.String(keySeed, key) }

// noteBarrier takes in a command, by its name in lower case.
func (u *unconfirmed) noteBarrier(name string, flush int64) {
	u.barrier, u.callsInPlace, u.modifiesNext = flush, 0, false
	switch name {
	case "multi":
		u.inMulti, u.sentScripts = true, nil
	case "exec", "discard":
		u.inMulti = false
	case "reset":
		u.inMulti, u.signIn = false, flush
	case "auth", "hello":
		u.signIn, u.sentScripts, u.askedID = flush, nil, false
	case "subscribe", "psubscribe", "ssubscribe":
		u.subscribes = true
	case "script", "eval", "eval_ro":
		u.sentScripts = nil // these can push a script out of Redis's cache
	}
}

// noteKey takes in a use of a key. answered is the last flush whose replies have all come.
func (u *unconfirmed) noteKey(hash uint64, flush, answered int64) {
	if u.keys == nil {
		u.keys = map[uint64]int64{}
	}
	before := len(u.keys)
	u.keys[hash] = flush
	if len(u.keys) > before && len(u.keys)%maxKeys == 0 {
		maps.DeleteFunc(u.keys, func(_ uint64, used int64) bool { return used <= answered })
	}
	if len(u.keys) > 2*maxKeys {
		u.keys, u.barrier = nil, flush // too many to track, so no call passes any of them
	}
}

// affects reports whether a request after the flush that was last answered could affect a call.
func (u *unconfirmed) affects(c *engine.Call, answered int64) bool {
	if u.barrier > answered {
		return true
	}
	if len(u.keys) == 0 {
		return false
	}
	for i := range c.Charges {
		if u.keys[hashKey(c.Charges[i].Key)] > answered {
			return true
		}
	}
	return false
}

// confirm is for when every request has been answered, so that the session is the truth.
func (u *unconfirmed) confirm(s *session.State) {
	if len(u.keys) > 256 {
		u.keys = nil
	}
	clear(u.keys)
	u.inMulti, u.modifiesNext, u.subscribes = s.InTransaction(), s.Modifier != nil, s.Subscribed()
	if !u.inMulti {
		u.appScripts = nil
	}
}
