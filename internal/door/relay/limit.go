package relay

import (
	"slices"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// refusedScript stands in for a call with bad arguments.
var refusedScript = script.New("refused")

// limit serves a limiter command.
func (s *sender) limit(limiter *command.Command, req *resp.Request) error {
	if err := s.prepareForCall(); err != nil {
		return err
	}
	refusal, err := s.strangerRefusal()
	if err != nil {
		return err
	}
	c := s.laneCalls.spare()
	limiter.Read(req, s.door.Rules.Set(), c)
	if refusal != nil {
		c.Charges, c.Err = c.Charges[:0], refusal
		err = s.addLaneCall()
	} else {
		err = s.dispatch(c, firstKey(limiter, req))
	}
	if err == nil && req.Left > 0 {
		err = s.client.In.Rest(nil)
	}
	return err
}

// prepareForCall connects if it can, once for a run of calls.
func (s *sender) prepareForCall() error {
	if s.link != nil || !s.laneCalls.empty() || s.session().InTransaction() {
		return nil
	}
	return s.attach(true)
}

// firstKey is the key of a call, whatever its other arguments are, or nil.
func firstKey(limiter *command.Command, req *resp.Request) *string {
	if !limiter.Keyed || len(req.Args) < 2 {
		return nil
	}
	return &req.Args[1]
}

// dispatch sends the lane calls' spare call on its route.
func (s *sender) dispatch(c *engine.Call, key *string) error {
	f := s.factsOf(c, key)
	way := chooseRoute(f)
	if way == byLane {
		return s.addLaneCall()
	}
	// The calls before it come first, and take the spare call's memory with them.
	c = c.Clone()
	if err := s.decideLaneCalls(); err != nil {
		return err
	}
	if way == afterReplies {
		if _, err := s.awaitReplies(); err != nil {
			return err
		}
		s.look()
		if err := s.prepareForCall(); err != nil {
			return err
		}
		f = s.factsOf(c, key)
		f.mayWait = false
		way = chooseRoute(f)
	}
	switch way {
	case byLane:
		*s.laneCalls.spare() = *c
		return s.addLaneCall()
	case refused:
		s.client.ReplyError("ERR cellproxy: " + s.away.Error())
		return s.client.WriteReplies()
	case inTurn:
		if forecast := &s.own.forecast; forecast.subscribes && !forecast.inMulti {
			s.probe(func(*receiver, *resp.Value) {}, "ECHO", "") // for the words in which Redis refuses a subscriber
		}
		s.outgoing.expect(expect{kind: local, call: newCallInPlace(c), size: command.ReportSize(c.Admin)})
	default:
		s.sendInPlace(c, key)
	}
	s.own.forecast.primed = false
	if way == inPlace && f.elsewhere {
		// The lanes will decide it once Redis has refused it. Later commands must not run first.
		return s.awaitRepliesPatiently()
	}
	return s.flushIfLarge()
}

func (s *sender) factsOf(c *engine.Call, key *string) facts {
	forecast := &s.own.forecast
	f := facts{
		hasCharges: len(c.Charges) > 0, badArguments: c.Err != nil && key != nil,
		linked: s.link != nil, plain: s.session().Plain(), inTransaction: s.session().InTransaction(),
		behind:  s.due(forecast.barrier) || s.keysInUse(c),
		mayWait: !s.due(forecast.blocker), callsInPlace: forecast.inPlace,
	}
	if c.AsksForTop() {
		// Any request that is still due may be a denial which it must show.
		f.behind = f.behind || !s.outgoing.empty() || s.due(s.own.posted.posts)
	}
	if !f.linked {
		return f
	}
	up, node := s.door.Upstream, s.link.conn.Node
	f.reachable = node.Reachable()
	if (f.behind || !f.plain) && f.hasCharges && !forecast.inMulti {
		// A migrating slot refuses a call with several keys, and may still run the commands behind it.
		mayBeRedirected := up.Clustered() && (up.Owner(c.Key()) != node || len(c.Charges) > 1)
		f.elsewhere = mayBeRedirected || up.Scattered(c)
	}
	return f
}

func newCallInPlace(c *engine.Call) *callInPlace {
	return &callInPlace{call: c, request: engine.Request{Calls: []*engine.Call{c}, Since: time.Now()}}
}

// sendInPlace puts a script call where the command stood. The receiver keeps c,
// so it must be a copy. key is needed only if c has no charges.
func (s *sender) sendInPlace(c *engine.Call, key *string) {
	o, f := &s.outgoing, &s.own.forecast
	e := expect{kind: decision, call: newCallInPlace(c), size: command.ReportSize(c.Admin)}
	before := len(o.request)
	if len(c.Charges) == 0 {
		s.eval.Script, s.eval.Keys, s.eval.Args = refusedScript, []string{*key}, nil
	} else {
		s.eval.Hold(c)
		s.eval.Seal(e.call.request.Since)
	}
	s.eval.SendBody = !s.mayOmitBody(s.eval.Script)
	o.request = upstream.AppendEval(o.request, &s.eval)
	s.eval.Release()
	for i := range c.Charges {
		charge := &c.Charges[i]
		e.size += len(charge.Key) + len(charge.Origin.Detail) + chargeSize*min(i, 1)
		f.noteKey(hashKey(charge.Key), s.nextPost(), s.report.answered.posts)
	}
	o.expect(e)
	o.bytes += len(o.request) - before
	f.inPlace++
}

// chargeSize is roughly the memory of each charge after a call's first, which maxHeld counts.
const chargeSize = 200

// mayOmitBody reports whether a script call in place can be EVALSHA. Outside a
// transaction it cannot: after a NOSCRIPT, the commands behind it would have run
// first. Inside one, nothing can come between it and an earlier EVAL.
func (s *sender) mayOmitBody(body *script.Script) bool {
	f := &s.own.forecast
	if !f.inMulti {
		return false
	}
	if !slices.Contains(f.bodies, body) {
		f.bodies = append(f.bodies, body)
		return false
	}
	knownUser := s.session().Trust == session.Accepted && !s.due(f.signIn)
	return knownUser && s.link.conn.Node.MayEvalSHA(s.session().Identity)
}
