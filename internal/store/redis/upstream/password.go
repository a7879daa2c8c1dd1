package upstream

import (
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/secret"
)

// ownCredentials are for housekeeping, and are never lent to a Redis client. A
// password in a file is read each time, since a token there may have been renewed.
func (u *Upstream) ownCredentials() engine.Credentials {
	if u.passwordFile == "" {
		return u.address.own
	}
	password, err := secret.ReadFile(u.passwordFile)
	if err == nil {
		u.lastPassword.Store(&password)
	} else {
		u.warnOnce(&u.warnedPassword, "cannot read --upstream-password-file, so its last password stays in use", "cause", err)
	}
	return credentials(u.address.user, *u.lastPassword.Load())
}

// Identity is for the doors whose callers have none of their own. It reads a
// password file at most once a second.
func (u *Upstream) Identity() engine.Identity {
	own := u.address.own
	if u.passwordFile != "" {
		if now := time.Now().Unix(); u.passwordRead.Swap(now) != now {
			u.ownCredentials()
		}
		own = credentials(u.address.user, *u.lastPassword.Load())
	}
	own.Own = true
	return engine.Identity{Credentials: own}
}

// RefusesIdentity reports whether Redis turned Identity away when it was last asked.
func (u *Upstream) RefusesIdentity() bool { return u.ownRefused.Load() }
