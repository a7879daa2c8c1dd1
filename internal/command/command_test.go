package command

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
)

func TestOnlyAThrottleIsLeasable(t *testing.T) {
	for _, cmd := range table {
		var c engine.Call
		cmd.Read(&resp.Request{Args: []string{cmd.Name, "k", "1", "1", "1"}}, nil, &c)
		if c.Leasable != (cmd.Name == "cl.throttle") {
			t.Errorf("%s: Leasable is %v", cmd.Name, c.Leasable)
		}
	}
}
