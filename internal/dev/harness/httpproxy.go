package harness

import (
	"testing"

	"github.com/cellproxy/cellproxy/proxy"
)

// StartHTTPProxy puts some rules before a backend.
func StartHTTPProxy(t *testing.T, rules, backend string, config proxy.Config) *Sidecar {
	t.Helper()
	config.Rules, config.HTTPProxy, config.Backend = FileHolding(t, "rules.yaml", rules), "127.0.0.1:0", backend
	return StartProxy(t, config)
}
