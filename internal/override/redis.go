package override

import (
	"context"
	"errors"
	"strings"
)

// Redis calls use with a connection to database 0 of the server that has a key. The connection
// stays the same throughout, since a cursor means nothing to another server. If a cluster
// redirects a command, it may call use again from the start.
type Redis func(ctx context.Context, key string, use func(Conn) error) error

// A Conn sends a command at most once. It returns the strings in the reply, however
// they are nested, with an empty one for nil. An error reply is a rediserr.Reply.
type Conn func(args ...string) ([]string, error)

// ErrClosed is from a Redis whose client has been closed, as it is when a program ends.
var ErrClosed = errors.New("the Redis client is closed")

var globMarks = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// Literal returns a pattern for MATCH that only the text itself fits.
func Literal(text string) string { return globMarks.Replace(text) }
