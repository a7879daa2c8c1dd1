// Package topology tests clusters, Sentinel, managed Redis, and several proxies on one Redis.
package topology

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
