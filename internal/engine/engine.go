// Package engine is what every door calls: typed calls go in, and a verdict for
// each limit comes out. It knows no wire format.
//
// A call goes to a Store, and then through the outage policy and the meter. Each of
// those steps has a package below this one, and package chain joins them.
package engine

import (
	"errors"
	"time"
)

// A Store decides calls. It is safe for concurrent use.
type Store interface {
	// Decide gives each call its Source, and its verdicts or its Err. Calls for
	// one key are decided in order. A store that waits has a timeout of its own.
	Decide(*Request)
}

// StoreFunc makes a Store of a function.
type StoreFunc func(*Request)

// Decide calls f.
func (f StoreFunc) Decide(r *Request) { f(r) }

// A Request is calls of one caller.
type Request struct {
	Identity Identity
	Calls    []*Call
	// Since is when the door took the first of them.
	Since time.Time
	// Exact rules out the outage policy: the caller has not proved who it is, or
	// is in a transaction.
	Exact bool
}

// Fail gives every call the same error.
func (r *Request) Fail(source Source, err error) {
	for _, c := range r.Calls {
		c.Source, c.Err = source, err
	}
}

// The kinds of error that steps tell apart, with errors.Is.
var (
	// ErrOutage is a failure of the store's own, for which the policy may answer.
	ErrOutage = errors.New("the store is unavailable")
	// ErrOverloaded is for a call that waited behind too many others, while the
	// store was answering. No policy answers it, or a flood could turn limits off.
	ErrOverloaded = errors.New("cellproxy is overloaded, and the call timed out in its queue: send fewer at once, or add capacity")
	// ErrDeclined is for a call that has not run, and that its door should send
	// on the client's own connection.
	ErrDeclined = errors.New("the shared store declined the call")
)

// DefaultUser is who a client is until it names another.
const DefaultUser = "default"

// Credentials are what a client signs in with. The zero value is no password.
type Credentials struct {
	Given          bool
	User, Password string
	// Own marks the proxy's own credentials, which the gateways' calls have.
	// Such a call has no connection to go back to, so it is never declined.
	Own bool
}

// Name is the user that the credentials are for.
func (c Credentials) Name() string {
	if c.Given {
		return c.User
	}
	return DefaultUser
}

// An Identity is whose rights a call has, and whose keys it means.
type Identity struct {
	Credentials
	DB int
}
