// Package gateways tests /auth, Envoy's service, the shipped examples on real gateways, and replay.
package gateways

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
