// Package relay is the door for clients of a Redis. It gives limiter calls to the
// engine, and passes every other command to the client's own connection to Redis.
//
//	                  ┌─ limiter calls ─► engine ─► lane ──────────────────┐
//	client ─► sender ─┤                                                    ├─► client
//	                  └─ all else, and calls in place ─► Redis ─► receiver ┘
//
// A client has two goroutines. The sender reads its requests, and writes them to Redis.
// For each it notes a pendingReply, which says what should answer it. The receiver reads
// Redis's replies, matches them to the pending ones, and learns from them the state of
// the connection: its user, database, protocol, transaction and subscriptions. The two
// share only a mailbox.
//
// Read the files in this order. Each uses only those after it.
//
//	serve.go            a request comes in
//	finish.go           the client's last replies
//	away.go, restart.go a command while Redis is away
//	handlers.go         the commands that need more than passing on, with
//	                    signin.go, scripts.go, detection.go and topology.go
//	limit.go, route.go  a limiter call, and the choice of its route
//	unauthenticated.go  clients that have not signed in
//	forward.go          a command joins the outgoing requests
//	flush.go            those are sent, and the backlog is kept within bounds
//	lanecalls.go        calls that take a lane are decided
//	inplace.go          a call that cannot is sent as a script call
//	write.go            the sender's side of the mailbox
//	connect.go          a connection to Redis is made, and its receiver started
//
//	receive.go          a reply comes in
//	unasked.go          pushes and messages
//	read.go             the wait for Redis, and its timeout
//	callreply.go        the reply to a call in place
//	transaction.go      QUEUED and EXEC
//	rewrite.go          replies that are edited
//
// The rest hold the types that these work on.
package relay
