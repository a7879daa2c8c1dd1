package relay

// A route is the way that a limiter call takes.
type route uint8

const (
	// byLane gives it to the engine, with the other calls around it.
	byLane route = iota
	// inPlace sends a script call where the command stood, so that Redis itself
	// applies the user, the database, the transaction and the order.
	inPlace
	// inTurn has the receiver answer it, with nothing sent to Redis.
	inTurn
	// afterReplies waits for the replies that are due, and then chooses again.
	afterReplies
	// refused is for a transaction that began while Redis was away.
	refused
)

// maxInPlace is the number of calls in place after which waiting for the
// replies that are due costs less than going on.
const maxInPlace = 32

// facts are all that a route depends on.
type facts struct {
	// Of the call:
	hasCharges bool
	// overrides says that the calls after it should not be read until it is decided.
	overrides bool
	// badArguments is for a call that names a key, and so could be refused by
	// Redis for a reason that comes first, such as READONLY.
	badArguments bool
	// elsewhere says that the client's own node may refuse it for where its keys are.
	elsewhere bool

	// Of the connection:
	connected bool
	reachable bool // its node's breaker is closed
	// plain and inTransaction are as of the last reply.
	plain, inTransaction bool
	// behind says that a command which is still due could affect the call.
	behind bool
	// mayWait says that none of those could keep the proxy waiting for ever.
	mayWait      bool
	callsInPlace int
}

func chooseRoute(f *facts) route {
	free := f.plain && !f.behind
	switch {
	case !f.connected && f.inTransaction:
		return refused
	case !f.connected:
		return byLane // which ends at the outage policy
	case f.badArguments && (f.reachable || !free):
		return inPlace
	case free:
		return byLane
	case f.overrides && f.behind && f.mayWait:
		return afterReplies
	case !f.hasCharges:
		return inTurn
	case f.behind && f.mayWait && (f.elsewhere || f.callsInPlace == maxInPlace):
		return afterReplies
	}
	return inPlace
}
