package relay

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// This file makes CL.THROTTLE callable from the application's own scripts.

// wellFormed reports whether a script call has as many keys as it says. One
// that has not is left for Redis to refuse: another argument could hide that.
func wellFormed(req *resp.Request) bool {
	if len(req.Args) < 3 {
		return false
	}
	keys, ok := resp.ParseInt(req.Args[2])
	return ok && keys >= 0 && keys <= int64(len(req.Args)+req.Left-3)
}

// rewriteScript returns the script for Redis, if the client's needs one. Until Redis
// has taken it, only this client knows its SHA, so a refused call changes nothing
// for others.
func (s *sender) rewriteScript(body string) (rewritten string, alias *appscript.Alias, err error) {
	if !appscript.NamesThrottle(body) {
		return "", nil, nil
	}
	if refusal, err := s.refusalIfUnauthenticated(); refusal != nil || err != nil {
		return "", nil, err
	}
	sent := &s.unconfirmed
	sent.barrier = s.nextFlush() // since that may have sent all before it
	rewritten, found, ok := s.door.Scripts.Rewrite(body)
	if !ok {
		return "", nil, nil
	}
	if sent.appScripts == nil || len(sent.appScripts) >= appscript.MaxScripts {
		sent.appScripts = map[string]appscript.Alias{}
	}
	sent.appScripts[found.Client] = found
	return rewritten, &found, nil
}

func (s *sender) findScript(sha string) (appscript.Alias, bool) {
	if alias, ok := s.door.Scripts.Find(sha); ok {
		return alias, true
	}
	alias, ok := s.unconfirmed.appScripts[strings.ToLower(sha)]
	return alias, ok
}

func (s *sender) handleEval(req *resp.Request) error {
	if !wellFormed(req) {
		return s.forward(req, pendingReply{})
	}
	body, alias, err := s.rewriteScript(req.Args[1])
	switch {
	case err != nil:
		return err
	case alias == nil:
		return s.forward(req, pendingReply{})
	}
	return s.callScript(req, body, alias)
}

func (s *sender) handleEvalSHA(req *resp.Request) error {
	if wellFormed(req) {
		if alias, ok := s.findScript(req.Args[1]); ok {
			return s.callScript(req, alias.Redis, new(alias))
		}
	}
	return s.forward(req, pendingReply{})
}

// callScript sends a script call with another script, and the time as a last argument.
func (s *sender) callScript(req *resp.Request, script string, alias *appscript.Alias) error {
	request := redcon.AppendArray(s.outgoing.request, len(req.Args)+req.Left+1)
	s.outgoing.request = resp.AppendBulks(resp.AppendBulks(request, req.Args[0], script), req.Args[2:]...)
	p := pendingReply{kind: editedIfError, script: alias, edit: func(r *receiver, reply *resp.Value) {
		if scriptRan(rediserr.Reply(reply.Text)) {
			r.door.Scripts.Remember(*alias)
		}
		alias.Hide(&reply.Text)
	}}
	return s.forwardRest(req, p, strconv.FormatInt(time.Now().UnixMicro(), 10))
}

// scriptRan reports whether an error is a script's own, so that Redis has the script.
func scriptRan(reply rediserr.Reply) bool {
	refused := rediserr.HasCode(reply, "NOAUTH", "NOPERM", "NOSCRIPT") || rediserr.Misrouted(reply) || errors.Is(reply, engine.ErrOutage)
	neverBegan := strings.HasPrefix(string(reply), "ERR Error compiling") || strings.HasPrefix(string(reply), "ERR Can't execute")
	return !refused && !neverBegan
}

func (s *sender) handleScript(req *resp.Request) error {
	switch sub := subcommand(req); {
	case req.Left > 0:
	case sub == "load" && len(req.Args) == 3:
		return s.loadScript(req)
	case sub == "exists":
		request := resp.AppendBulks(redcon.AppendArray(s.outgoing.request, len(req.Args)), req.Args[:2]...)
		for _, sha := range req.Args[2:] {
			if alias, ok := s.findScript(sha); ok {
				sha = alias.Redis
			}
			request = resp.AppendBulks(request, sha)
		}
		s.outgoing.request = request
		return s.forwardRest(req, pendingReply{})
	case sub == "debug" && len(req.Args) == 3 && !strings.EqualFold(req.Args[2], "no"):
		return s.forwardOrGoRaw(req)
	}
	return s.forward(req, pendingReply{})
}

func (s *sender) loadScript(req *resp.Request) error {
	body, alias, err := s.rewriteScript(req.Args[2])
	switch {
	case err != nil:
		return err
	case alias == nil:
		return s.forward(req, pendingReply{})
	}
	s.outgoing.request = resp.AppendCommand(s.outgoing.request, req.Args[0], req.Args[1], body)
	return s.forwardRest(req, pendingReply{script: alias, edit: func(_ *receiver, reply *resp.Value) { alias.Hide(&reply.Text) }})
}
