// Package outage tests the proxy while Redis is down, slow or overloaded.
package outage

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
