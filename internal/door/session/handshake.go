package session

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// A Host answers a connection's own commands with no Redis: as the embedded
// store, or through an outage.
type Host interface {
	// Check returns the error reply for credentials that are not let in.
	Check(engine.Credentials) error
	About() About
}

// About is what a Host tells a client.
type About struct {
	Version, Mode string
	ClientID      int64
	Databases     int64
	// Invalidates says that CLIENT TRACKING will work.
	Invalidates bool
}

// DefaultVersion is the Redis whose replies a Host gives.
const DefaultVersion = "7.0.0"

// A Handshake is a command that every Host serves alike.
type Handshake struct {
	Arity int
	Open  bool // to clients that have not signed in
	Run   func(s *State, h Host, args []string) resp.Value
}

// Handshakes are by name, in lower case.
var Handshakes = map[string]Handshake{
	"auth":   {-2, true, (*State).auth},
	"hello":  {-1, true, (*State).hello},
	"reset":  {1, true, (*State).reset},
	"select": {2, false, (*State).selectDB},
	"client": {-2, false, (*State).client},
	"ping":   {-1, false, (*State).ping},
	"echo":   {2, false, func(_ *State, _ Host, args []string) resp.Value { return resp.Bulk(args[1]) }},
}

// Redis's words.
const (
	NoAuth       = "NOAUTH Authentication required."
	WrongPass    = "WRONGPASS invalid username-password pair or user is disabled."
	SyntaxError  = "ERR syntax error"
	NotAnInteger = "ERR value is not an integer or out of range"
	badName      = "ERR Client names cannot contain spaces, newlines or special characters."
)

// OK is the usual reply.
var OK = resp.Status("OK")

// WrongArity is Redis's error for a command with too few or too many arguments.
func WrongArity(name string) string {
	return "ERR wrong number of arguments for '" + name + "' command"
}

// FitsArity reports whether a request has count words. A negative arity is a least.
func FitsArity(arity, count int) bool { return count == arity || arity < 0 && count >= -arity }

// Clip bounds client text that an error repeats.
func Clip(text string) string { return text[:min(len(text), 128)] }

func (s *State) selectDB(h Host, args []string) resp.Value {
	db, ok := resp.ParseInt(args[1])
	switch {
	case !ok:
		return resp.Error(NotAnInteger)
	case db < 0 || db >= h.About().Databases:
		return resp.Error("ERR DB index is out of range")
	}
	s.Identity.DB = int(db)
	return OK
}

func (*State) ping(_ Host, args []string) resp.Value {
	switch len(args) {
	case 1:
		return resp.Status("PONG")
	case 2:
		return resp.Bulk(args[1])
	}
	return resp.Error(WrongArity("ping"))
}

// clientArities are the CLIENT subcommands that handshakes use.
var clientArities = map[string]int{
	"id": 2, "getname": 2, "setname": 3, "setinfo": 4, "no-evict": 3, "no-touch": 3, "tracking": -3, "capa": -3,
}

// ClientMisuse is the error, if any, that a CLIENT command gets before it runs or is queued.
func ClientMisuse(args []string) string {
	sub := strings.ToLower(args[1])
	switch arity, known := clientArities[sub]; {
	case !known:
		return "ERR unknown subcommand '" + Clip(args[1]) + "': it needs a Redis behind cellproxy, at --upstream"
	case !FitsArity(arity, len(args)):
		return WrongArity("client|" + sub)
	}
	return ""
}

func (s *State) client(h Host, args []string) resp.Value {
	if misuse := ClientMisuse(args); misuse != "" {
		return resp.Error(misuse)
	}
	sub, topic := strings.ToLower(args[1]), SettingTopic(args)
	isSwitch := sub == "no-evict" || sub == "no-touch" || sub == "tracking"
	// With OPTIN nothing is tracked before CLIENT CACHING, which is refused.
	tracks := sub == "tracking" && !HasWord(args, "optin") && !strings.EqualFold(args[2], "off")
	switch name := s.settings["setname"]; {
	case isSwitch && !HasWord([]string{"on", "off"}, args[2]):
		return resp.Error(SyntaxError)
	case sub == "id":
		return resp.Int(int(h.About().ClientID))
	case sub == "getname" && (name == nil || name[2] == ""):
		return resp.Null()
	case sub == "getname":
		return resp.Bulk(name[2])
	case sub == "setname" && !validName(args[2]):
		return resp.Error(badName)
	case topic == "":
		return resp.Error("ERR Unrecognized option '" + Clip(args[2]) + "'")
	case tracks && !h.About().Invalidates:
		return resp.Error("ERR the embedded store sends no invalidations: client-side caching needs a Redis behind cellproxy, at --upstream")
	}
	s.Remember(topic, resp.Keep(args))
	return OK
}
