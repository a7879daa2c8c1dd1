// Package session is what Redis would know of a connection, and the commands
// that change it, for where there is no Redis to run them.
package session

import (
	"maps"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// A State is one connection's. A copy shares nothing with it that either changes.
type State struct {
	Identity engine.Identity
	Auth     Auth
	Protocol int
	// settings are the commands that made the rest of what can be restored, by topic.
	settings map[string][]string
	// Modifier is the ASKING or CLIENT CACHING that waits for the next command.
	Modifier []string

	Transaction   Transaction
	Watching      bool
	Subscriptions [3]int // channels, patterns, shard channels
	Monitoring    bool
	Muting        Muting
}

// New is the state of a connection that has just been made.
func New() State { return State{Protocol: 2} }

// Auth says whether a connection is let in.
type Auth uint8

// The states of authentication.
const (
	Unauthenticated Auth = iota // it must sign in first
	Authenticated               // as its Identity
	UserUnknown                 // Redis may hold it to be another user's
	SignInFailed                // it tried to sign in while Redis was away, and could not
)

// Transaction says whether a connection is between MULTI and EXEC.
type Transaction uint8

// The states of a transaction.
const (
	NoTransaction Transaction = iota
	Queueing
	Aborted // EXEC will refuse
)

// Muting is CLIENT REPLY, with Redis's three flags.
type Muting uint8

// The flags.
const (
	MuteAll Muting = 1 << iota
	MuteThis
	MuteNext
)

// Silent reports whether the command in hand gets no reply.
func (m Muting) Silent() bool { return m&(MuteAll|MuteThis) != 0 }

// Next is the muting for the command after this one.
func (m Muting) Next() Muting {
	if m&MuteNext != 0 {
		return m&MuteAll | MuteThis
	}
	return m & MuteAll
}

// InTransaction reports whether commands are queued, and not run.
func (s *State) InTransaction() bool { return s.Transaction != NoTransaction }

// Subscribed reports whether the connection has any subscription.
func (s *State) Subscribed() bool { return s.Subscriptions != [3]int{} }

// Listening reports whether Redis may send replies that nothing asked for,
// other than pushes.
func (s *State) Listening() bool { return s.Monitoring || s.Subscribed() }

// Plain reports whether a limiter call means the same on any connection with
// the same identity.
func (s *State) Plain() bool {
	if s.Auth != Authenticated || s.InTransaction() || s.Listening() {
		return false
	}
	return s.Muting == 0 && s.Modifier == nil
}

// Tracking reports whether the client is told when keys that it has read change.
func (s *State) Tracking() bool { return s.settings["tracking"] != nil }

// Restorable reports whether a new connection can be brought to the same state.
func (s *State) Restorable() bool {
	switch {
	case s.Tracking() && (s.Protocol == 2 || HasWord(s.settings["tracking"], "redirect")):
		return false // invalidations can be caught up on only where the client takes pushes
	case s.InTransaction() || s.Watching || s.Listening():
		return false
	}
	return s.Auth != UserUnknown && s.Muting == 0
}

// Restoration calls restore with each command that a new connection needs,
// besides the identity. optional says that Redis may refuse it.
func (s *State) Restoration(restore func(args []string, optional bool)) {
	if s.Protocol == 3 {
		restore([]string{"HELLO", "3"}, false)
	}
	for _, topic := range slices.Sorted(maps.Keys(s.settings)) {
		restore(s.settings[topic], topic != "tracking")
	}
}

// Remember keeps args, which must be copies, as the setting for a topic. With
// none, it forgets the topic.
func (s *State) Remember(topic string, args []string) {
	settings := map[string][]string{}
	maps.Copy(settings, s.settings)
	settings[topic] = args
	if args == nil || topic == "tracking" && strings.EqualFold(args[2], "off") {
		delete(settings, topic)
	}
	s.settings = settings
}

// SettingTopic names what a CLIENT command sets, if that can be restored.
func SettingTopic(args []string) string {
	if len(args) < 3 {
		return ""
	}
	switch sub := strings.ToLower(args[1]); sub {
	case "setname", "tracking", "no-evict", "no-touch", "capa":
		return strings.Clone(sub)
	case "setinfo":
		if field := strings.ToLower(args[2]); field == "lib-name" || field == "lib-ver" {
			return strings.Clone(field)
		}
	}
	return ""
}

// HasWord reports whether any of args is the word, in any case.
func HasWord(args []string, word string) bool {
	return slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, word) })
}
