package call_test

import (
	"fmt"
	"testing"

	"github.com/cellproxy/cellproxy/internal/call"
)

func TestFromRedisPutsTheCodeFirst(t *testing.T) {
	for _, tt := range []struct {
		text, code  string
		unavailable bool
	}{
		{"OOM command not allowed when used memory > 'maxmemory'.", "OOM", true},
		{"@user_script: 1: -READONLY You can't write against a read only replica.", "READONLY", true},
		{"ERR Script attempted to access a non local key in a cluster node script: 0, on @user_script:1.", "TRYAGAIN", true},
		{"ERR Protocol error: unauthenticated multibulk length", "NOAUTH", false},
		{"ERR unknown command ' -OOM '", "ERR", false},
		{"WRONGTYPE Operation against a key holding the wrong kind of value", "WRONGTYPE", false},
	} {
		code := call.Code(fmt.Errorf("wrapped: %w", call.FromRedis(tt.text)))
		if code != tt.code || call.Unavailable(code) != tt.unavailable {
			t.Errorf("%q has code %q, want %q with Unavailable %v", tt.text, code, tt.code, tt.unavailable)
		}
	}
}
