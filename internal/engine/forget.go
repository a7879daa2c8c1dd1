package engine

import (
	"errors"

	"github.com/cellproxy/cellproxy/internal/algorithm/erase"
)

// Frees reports whether the charge is a refund or a reset.
func (c *Charge) Frees() bool { return c.SignedCost() < 0 || c.Limit.Algorithm == erase.Algorithm }

// LocalAnswers is what a step keeps in order to answer for keys without the store.
type LocalAnswers interface {
	// Drop is for a key that the store has changed. It drops every user's answers.
	Drop(db int, key string)
	// DropOwn drops one user's answers, and so needs no right to the key.
	DropOwn(id Identity, key string)
}

// Forget drops the local answers for a key that a caller has tried to reset, delete
// or refund. err is how that ended. In an outage nobody has judged the caller's
// rights, so it loses only its own. After any other error, the key is as it was.
func Forget(local LocalAnswers, id Identity, key string, err error) {
	switch {
	case err == nil:
		local.Drop(id.DB, key)
	case errors.Is(err, ErrOutage):
		local.DropOwn(id, key)
	}
}

// ForgetOutdated drops the local answers that these calls have made wrong: a denial
// after a refund or a reset, and tokens in hand after an overdraft.
func ForgetOutdated(local LocalAnswers, id Identity, calls ...*Call) {
	for _, c := range calls {
		for i := range c.Charges {
			charge := &c.Charges[i]
			overdraws := charge.Force && charge.Verdict.Denied
			if !c.Peek && (charge.Frees() || overdraws) {
				Forget(local, id, charge.Key, c.Err)
			}
		}
	}
}
