package command_test

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/lua54"
)

func TestOnLua54(t *testing.T) {
	lua54.Rerun(t,
		TestKnownValues,
		TestGoAndLuaEqualANaiveModel,
		TestGoAndLuaReadAnyArgumentsAlike,
		TestBadArgumentsAreNamedAndChangeNothing,
		TestAnErrorEchoesOneShortLine,
		TestAnotherAlgorithmsKeyIsRefusedAndKept,
		TestAnApplicationsKeyIsRefusedAndKept,
		TestABatchEqualsItsCallsAndABadKeyFailsAlone,
		TestTwoVersionsOfARuleAdmitNoMoreThanBothTogether,
		TestAChangedRuleHoldsACallerForOneNewPeriodAtMost,
		TestGoAndLuaCarryACountOverAlike,
		TestABatchCarriesACountOverAsItsCallsWould,
		TestKeysFromEarlierReleasesAreRead,
		TestTheCallersClockStandsInWhereTimeIsForbidden,
	)
}
