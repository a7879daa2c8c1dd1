package gcra

import "github.com/cellproxy/cellproxy/internal/door/gocall"

// ForgetWarnings lets each wrapper be warned of again.
func ForgetWarnings() { passedBy.Clear() }

// WithoutShortcut returns a Limiter that makes a call for everything.
func (l *Limiter) WithoutShortcut() *Limiter {
	plain := *l
	plain.shortcut, plain.decider = shortcut{}, struct{ gocall.Decider }{l.decider}
	return &plain
}
