// Package relay tests that Redis's own commands and clients work through the proxy as they do without it.
package relay

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
