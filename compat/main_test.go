package compat_test

import (
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/testredis"
)

func TestMain(m *testing.M) { os.Exit(testredis.Main(m)) }
