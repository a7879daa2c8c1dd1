package relay

import (
	"slices"

	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// This file keeps the proxy's local answers from outliving the keys that a client deletes.

func isDeletion(name []byte) bool { return string(name) == "del" || string(name) == "unlink" }

// expectationOf is for a command that is relayed as it came. It has nothing to
// do, unless the command deletes keys and the proxy may have answers for them.
func (s *sender) expectationOf(name []byte, req *resp.Request) expect {
	if !isDeletion(name) || !slices.ContainsFunc(s.door.Local, holdsAnswers) {
		return expect{}
	}
	keys := resp.Keep(req.Args[1:])
	// Only the reply shows that the client had the right, and in which database.
	return expect{size: len(req.Raw) + len(keys)*stringSize, edit: func(r *receiver, reply *resp.Value) {
		switch state := r.session(); {
		case !reply.IsError():
			r.door.forget(state.Identity, keys, nil)
		case state.Trust == session.Accepted:
			r.door.forget(state.Identity, keys, rediserr.Reply(reply.Text))
		}
	}}
}

// stringSize is the memory of a string, apart from its bytes.
const stringSize = 16

func holdsAnswers(local engine.LocalAnswers) bool { return !local.Empty() }

// forgetAway is for a command that is refused because Redis is away. The outage
// policy goes on answering, and should do so as if the keys were gone.
func (s *sender) forgetAway(name string, req *resp.Request) {
	state := s.session()
	if isDeletion([]byte(name)) && state.Trust == session.Accepted && !state.InTransaction() {
		s.door.forget(state.Identity, req.Args[1:], engine.ErrOutage)
	}
}

func (d *Door) forget(id engine.Identity, keys []string, err error) {
	for _, local := range d.Local {
		for _, key := range keys {
			engine.Forget(local, id, key, err)
		}
	}
}
