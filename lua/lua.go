// Package lua holds the limiter commands as Redis scripts, for use with no
// proxy. The .lua files beside this one are the same text.
package lua

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

//go:generate go run ../internal/dev/generate

// Throttle returns CL.THROTTLE as a script. Its one key and its arguments,
// replies and errors are the command's.
func Throttle() string { return script.Source("throttle") }

// Limit returns CL.LIMIT as a script. It takes a key for each limit, and the
// command's other arguments. Its replies and errors are the command's.
func Limit() string { return script.Source("limit") }

// RL returns the RL.* commands as a script. It takes one key, and then a
// command's name and its other arguments. Its replies and errors are the command's.
func RL() string { return script.Source("rl") }

// Permit returns CL.ACQUIRE and CL.RELEASE as a script. It takes one key, and then a
// command's name and its other arguments. Its replies and errors are the command's.
func Permit() string { return script.Source("permit") }

// Library returns the scripts as the Redis 7 function library "cellproxy", for
// FUNCTION LOAD. Its functions are cl_throttle, cl_limit, rl and cl_permit.
func Library() string {
	var out strings.Builder
	out.WriteString("#!lua name=cellproxy\n")
	for _, s := range script.Standalone {
		// A library's top level has no string, math or table, so all is inside.
		out.WriteString("\nredis.register_function('" + s.Function + "', function(KEYS, ARGV)\n")
		out.WriteString(script.Source(s.Name))
		out.WriteString("end)\n")
	}
	return out.String()
}
