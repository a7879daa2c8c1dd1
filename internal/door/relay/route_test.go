package relay

import "testing"

func TestChooseRoute(t *testing.T) {
	// usual is a good call on a connection in its plain state, with nothing due.
	usual := facts{hasCharges: true, connected: true, reachable: true, plain: true, mayWait: true}
	for name, tt := range map[string]struct {
		change func(*facts)
		want   route
	}{
		"the usual case":                 {func(*facts) {}, byLane},
		"another node's key":             {func(f *facts) { f.elsewhere = true }, byLane},
		"an open breaker":                {func(f *facts) { f.reachable = false }, byLane},
		"no connection":                  {func(f *facts) { f.connected, f.plain = false, false }, byLane},
		"a transaction and no Redis":     {func(f *facts) { f.connected, f.inTransaction = false, true }, refused},
		"a transaction":                  {func(f *facts) { f.plain, f.inTransaction = false, true }, inPlace},
		"a muted client":                 {func(f *facts) { f.plain = false }, inPlace},
		"behind a command on its key":    {func(f *facts) { f.behind = true }, inPlace},
		"behind, for another node":       {func(f *facts) { f.behind, f.elsewhere = true, true }, afterReplies},
		"behind, after many in place":    {func(f *facts) { f.behind, f.callsInPlace = true, maxInPlace }, afterReplies},
		"behind, and waiting was no use": {func(f *facts) { f.behind, f.callsInPlace = true, maxInPlace+1 }, inPlace},
		"behind a command that blocks": {func(f *facts) {
			f.behind, f.mayWait, f.elsewhere, f.callsInPlace = true, false, true, maxInPlace
		}, inPlace},
		"no limit applies":               {func(f *facts) { f.hasCharges = false }, byLane},
		"no limit applies, behind":       {func(f *facts) { f.hasCharges, f.behind = false, true }, inTurn},
		"no limit applies, in MULTI":     {func(f *facts) { f.hasCharges, f.plain, f.inTransaction = false, false, true }, inTurn},
		"bad arguments":                  {func(f *facts) { f.hasCharges, f.badArguments = false, true }, inPlace},
		"bad arguments, an open breaker": {func(f *facts) { f.hasCharges, f.badArguments, f.reachable = false, true, false }, byLane},
		"bad arguments, no connection":   {func(f *facts) { f.hasCharges, f.badArguments, f.connected = false, true, false }, byLane},
	} {
		f := usual
		tt.change(&f)
		if got := chooseRoute(&f); got != tt.want {
			t.Errorf("%s: route %d, want %d", name, got, tt.want)
		}
	}
}
