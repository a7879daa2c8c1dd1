// Package operations tests the command line, shutdown, snapshots, monitoring and the on-call tools.
package operations

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
