package upstream

import (
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A Setting is a command that restores part of a connection's state.
type Setting struct {
	Args []string
	// Optional says that Redis may refuse it.
	Optional bool
}

// auth leaves out the default user's name, since some servers take only a password.
func auth(c engine.Credentials) []string {
	if c.User == engine.DefaultUser {
		return []string{"AUTH", c.Password}
	}
	return []string{"AUTH", c.User, c.Password}
}

// helloAuth is for a server on which AUTH has been renamed.
func helloAuth(c engine.Credentials) []string {
	return []string{"HELLO", "2", "AUTH", c.User, c.Password}
}

// signIn ends with a PING. Any answer to it but NOAUTH proves that the
// connection is let in, for Redis checks that as soon as it knows the command.
// If Redis turns the connection away, the error is a *Refusal.
func (c *Conn) signIn(command func(engine.Credentials) []string, id engine.Identity, settings []Setting) error {
	var steps []Setting
	if id.Given {
		steps = append(steps, Setting{Args: command(id.Credentials)})
	}
	if id.DB != 0 {
		steps = append(steps, Setting{Args: []string{"SELECT", strconv.Itoa(id.DB)}})
	}
	steps = append(append(steps, settings...), Setting{Args: []string{"PING"}, Optional: true})
	c.Accepted = true
	last, err := c.perform(id, steps)
	if err == nil && rediserr.UnknownCommand(last) {
		// PING has been renamed. No limiter could work if EVAL had been.
		last, err = c.perform(id, []Setting{{Args: []string{"EVAL", "return 0", "0"}, Optional: true}})
	}
	if err != nil {
		return err
	}
	if c.Accepted {
		c.Node.up.Record.Accept(id.Credentials)
	}
	c.Node.Note(last)
	return nil
}

// perform stops at a reply that makes the connection useless. last is the error
// reply to the last step, if that had one.
func (c *Conn) perform(id engine.Identity, steps []Setting) (last rediserr.Reply, err error) {
	var request []byte
	for _, step := range steps {
		request = resp.AppendCommand(request, step.Args...)
	}
	// Redis may have refused the connection and closed it. Its reason can still be read.
	_, writeErr := c.Write(request)
	for _, step := range steps {
		reply, err := c.read()
		if err != nil {
			return "", err
		}
		last = ""
		if !reply.IsError() || strings.Contains(reply.Text, "without any password configured") {
			continue
		}
		// Where AUTH has been renamed, the arguments that Redis repeats are the password.
		text, _, _ := strings.Cut(reply.Text, ", with args")
		last = rediserr.New(text)
		if rediserr.BadCredentials(last) {
			c.Node.up.Record.Refuse(id.Credentials)
			c.Accepted = false
		}
		if !step.Optional || turnsAway(last) {
			return last, &Refusal{last}
		}
	}
	return last, writeErr
}

// turnsAway reports whether a reply comes before any look at who is asking.
func turnsAway(reply rediserr.Reply) bool {
	kind := rediserr.OutageKind(reply)
	return rediserr.HasCode(reply, "DENIED") || kind == rediserr.MaxClients || kind == rediserr.Quota
}
