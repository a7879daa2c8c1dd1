package batch

import (
	"sync/atomic"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// Shortcuts are cheaper script calls that a server may not take. The queues for
// one server share them, and stop using one that it refuses. The zero value has
// none that a server could mind.
type Shortcuts struct {
	// AcrossSlots lets one script call serve keys of many slots, by declaring none.
	AcrossSlots atomic.Bool
	// Refused, if set, is told why AcrossSlots has been turned off.
	Refused func(reply error)

	// crossed says that a script has crossed slots, and was not refused.
	crossed atomic.Bool
}

// errCutShort is for calls that a refused script may have charged, which must not be sent again.
const errCutShort rediserr.Reply = "ERR cellproxy: Redis has stopped a script that crosses slots, so the call may have been charged"

// refusedKeys returns the calls of a script whose keys were not declared, for which Redis
// would not let it use a key. Declared, the key gets the redirect or the error that it
// should. Nothing has been charged to those calls.
func (s *Shortcuts) refusedKeys(e *Eval) (refused []*engine.Call) {
	for _, c := range e.calls {
		if rediserr.RefusesUndeclared(c.Err) {
			s.giveUp(c.Err)
		} else if !rediserr.RefusesKey(c.Err) {
			continue
		}
		refused = append(refused, c)
	}
	if len(refused) == 0 {
		s.crossed.Store(true)
	}
	return refused
}

func (s *Shortcuts) giveUp(reply error) {
	if s.AcrossSlots.Swap(false) && s.Refused != nil {
		s.Refused(reply)
	}
}
