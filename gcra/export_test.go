package gcra

// ForgetWarnings lets each wrapper be warned of again.
func ForgetWarnings() { passedBy.Clear() }

// WithoutShortcut returns a Limiter that makes a call for everything.
func (l *Limiter) WithoutShortcut() *Limiter {
	plain := *l
	plain.shortcut = nil
	return &plain
}
