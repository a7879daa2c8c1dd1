package compat_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/lua54"
)

func TestOnLua54(t *testing.T) {
	lua54.Rerun(t,
		TestThrottleVectors,
		TestInputsThatRedisCellGetsWrongOrRefuses,
		TestGoAndLuaReadArgumentsAlike,
		TestValuesThatAreNoArrivalTimeAreNeverOverwritten,
		TestEveryStoreEqualsTheModel,
		TestABatchOfMixedLimitsEqualsItsCallsOneByOne,
		TestSmytesCommands,
	)
}
