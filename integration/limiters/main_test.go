// Package limiters tests the limiter commands and rules, on both stores and at every door.
package limiters

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
