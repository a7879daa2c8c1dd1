package call

import (
	"errors"
	"slices"
	"strings"
)

// An Error is an error reply, code first, to be passed on as it is.
type Error string

func (e Error) Error() string { return string(e) }

// unavailable are the codes with which Redis turns away any write for a while.
var unavailable = []string{"LOADING", "READONLY", "OOM", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "MISCONF", "NOREPLICAS", "TRYAGAIN"}

// FromRedis returns the Error for text that Redis gave to a client or a script.
// Before 7.0, Redis puts a script's position in front of the code.
func FromRedis(text string) Error {
	if strings.Contains(text, "@user_script") {
		for _, code := range unavailable {
			if at := strings.Index(text, " -"+code+" "); at >= 0 {
				text = strings.TrimSpace(text[at+2:])
				break
			}
		}
	}
	if strings.Contains(text, "attempted to access a non local key") {
		// The key expired under the script, in a slot that is migrating. Nothing was written.
		return "TRYAGAIN The key's slot is migrating"
	}
	if strings.HasPrefix(text, "ERR Protocol error: unauthenticated") {
		// Redis's answer to a long command before AUTH.
		return "NOAUTH Authentication required."
	}
	return Error(strings.Clone(text))
}

// Code is the first word of an Error, and empty for any other error.
func Code(err error) string {
	reply, ok := errors.AsType[Error](err)
	if !ok {
		return ""
	}
	code, _, _ := strings.Cut(string(reply), " ")
	return code
}

// Unavailable reports whether an error reply's code says that Redis cannot take
// writes for now, through no fault of the caller.
func Unavailable(code string) bool { return slices.Contains(unavailable, code) }
