package relay

import (
	"slices"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// refusedScript stands in for a call with bad arguments.
var refusedScript = script.New("refused")

// chargeSize is roughly the memory of each charge after a call's first.
const chargeSize = 200

// sendInPlace puts a script call where the limiter command stood. The receiver keeps
// the call, and answers it in callreply.go. key is needed only if it has no charges.
func (s *sender) sendInPlace(call *callInPlace, key *string) {
	if len(call.Charges) == 0 {
		s.eval.Script, s.eval.Keys, s.eval.Args = refusedScript, []string{*key}, nil
	} else {
		s.eval.Hold(call.Call)
		s.eval.Seal(call.since)
	}
	s.eval.SendBody = !s.mayOmitBody(s.eval.Script)
	out, before := &s.outgoing, len(s.outgoing.request)
	out.request = upstream.AppendEval(out.request, &s.eval)
	out.bytes += len(out.request) - before
	s.eval.Release()

	reply := pendingReply{kind: callReply, call: call, size: command.ReportSize(call.Admin)}
	for i := range call.Charges {
		charge := &call.Charges[i]
		reply.size += len(charge.Key) + len(charge.Origin.Detail) + chargeSize*min(i, 1)
		s.noteKey(hashKey(charge.Key))
	}
	out.expect(reply)
	out.calls = append(out.calls, call)
	s.unconfirmed.callsInPlace++
	s.unconfirmed.modifiesNext = false
}

// mayOmitBody reports whether a script call in place can be EVALSHA. Outside a
// transaction it cannot: after a NOSCRIPT, the commands behind it would have run
// first. Inside one, nothing can come between it and an earlier EVAL.
func (s *sender) mayOmitBody(body *script.Script) bool {
	sent := &s.unconfirmed
	if !sent.inMulti {
		return false
	}
	if !slices.Contains(sent.sentScripts, body) {
		sent.sentScripts = append(sent.sentScripts, body)
		return false
	}
	knownUser := s.session().Auth == session.Authenticated && !s.due(sent.signIn)
	return knownUser && s.redis.Node.MayEvalSHA(s.session().Identity)
}
