package session

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/command/module"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// AuthCredentials reads the arguments after AUTH, and copies them.
func AuthCredentials(args []string) (engine.Credentials, bool) {
	switch len(args) {
	case 1:
		return engine.Credentials{Given: true, User: engine.DefaultUser, Password: strings.Clone(args[0])}, true
	case 2:
		return engine.Credentials{Given: true, User: strings.Clone(args[0]), Password: strings.Clone(args[1])}, true
	}
	return engine.Credentials{}, false
}

func (s *State) signIn(h Host, credentials engine.Credentials) error {
	err := h.Check(credentials)
	if err == nil {
		s.Identity.Credentials, s.Auth = credentials, Authenticated
	}
	return err
}

func (s *State) auth(h Host, args []string) resp.Value {
	credentials, ok := AuthCredentials(args[1:])
	if !ok {
		return resp.Error(SyntaxError)
	}
	if err := s.signIn(h, credentials); err != nil {
		return resp.Error(err.Error())
	}
	return OK
}

// Hello is HELLO's arguments, copied.
type Hello struct {
	Protocol    int // 0 keeps it
	Credentials engine.Credentials
	SignIns     int // how often it has AUTH
	Problem     string

	name []string // as CLIENT SETNAME
}

// ParseHello reads a request, name first.
func ParseHello(args []string) (o Hello) {
	if len(args) == 1 {
		return o
	}
	switch protocol, ok := resp.ParseInt(args[1]); {
	case !ok:
		o.Problem = "ERR Protocol version is not an integer or out of range"
	case protocol != 2 && protocol != 3:
		o.Problem = "NOPROTO unsupported protocol version"
	default:
		o.Protocol = int(protocol)
	}
	for rest := args[2:]; len(rest) > 0 && o.Problem == ""; {
		switch {
		case strings.EqualFold(rest[0], "auth") && len(rest) >= 3:
			o.Credentials, _ = AuthCredentials(rest[1:3])
			o.SignIns, rest = o.SignIns+1, rest[3:]
		case strings.EqualFold(rest[0], "setname") && len(rest) >= 2:
			if !validName(rest[1]) {
				o.Problem = badName
			}
			o.name, rest = []string{"CLIENT", "SETNAME", strings.Clone(rest[1])}, rest[2:]
		default:
			o.Problem = "ERR Syntax error in HELLO option '" + Clip(rest[0]) + "'"
		}
	}
	return o
}

// Apply takes on all but the credentials.
func (o *Hello) Apply(s *State) {
	if o.Protocol != 0 {
		s.Protocol = o.Protocol
	}
	if o.name != nil {
		s.Remember("setname", o.name)
	}
}

func validName(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r < '!' || r > '~' })
}

func (s *State) hello(h Host, args []string) resp.Value {
	o := ParseHello(args)
	if o.Problem != "" {
		return resp.Error(o.Problem)
	}
	if o.SignIns > 0 {
		if err := s.signIn(h, o.Credentials); err != nil {
			return resp.Error(err.Error())
		}
	}
	if s.Auth != Authenticated {
		return resp.Error("NOAUTH HELLO must be called with the client already authenticated, otherwise the HELLO AUTH <user> <pass> " +
			"option can be used to authenticate the client and select the RESP protocol version at the same time")
	}
	o.Apply(s)
	about := h.About()
	reply := resp.Map(resp.Bulk("server"), resp.Bulk("redis"), resp.Bulk("version"), resp.Bulk(about.Version),
		resp.Bulk("proto"), resp.Int(s.Protocol), resp.Bulk("id"), resp.Int(int(about.ClientID)),
		resp.Bulk("mode"), resp.Bulk(about.Mode), resp.Bulk("role"), resp.Bulk("master"), resp.Bulk("modules"), resp.Array())
	module.Hello(&reply)
	return reply
}

func (s *State) reset(h Host, _ []string) resp.Value {
	*s = New()
	if h.Check(engine.Credentials{}) == nil {
		s.Auth = Authenticated
	}
	return resp.Status("RESET")
}
