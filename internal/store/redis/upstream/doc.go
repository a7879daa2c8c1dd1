// Package upstream is the proxy's view of Redis: which servers there are, how they
// are doing, and the connections that carry limiter calls to them.
//
// Each file uses only those below it, so read them in this order.
//
// All of Redis:
//
//	inspect.go     Inspector and Broadcast, for subcommands that serve no clients
//	commands.go    plain commands with a caller's rights, for overrides and usage
//	upstream.go    Upstream, which is the engine's store
//	decide.go      takes each call to its key's node, and follows redirects
//	sentinel.go    polls the sentinels for the master
//	cluster.go     polls a cluster for its nodes and slots
//	topology.go    the nodes, and which of them has a key
//	members.go     reads CLUSTER NODES
//
// One server:
//
//	client.go      Conn, the connection for one client's relayed commands
//	node.go        Node, which joins all that follows, and checks the server's health
//	borrow.go      lends connections for work that no lane does
//	lanes.go       finds the lane for a user and a database
//	lane.go        a lane: a queue of many clients' calls, and one connection for them
//	pipeline.go    that connection, with several batches in flight
//	serverinfo.go  what the server says of its commands and users
//	idle.go        how long it lets a connection idle
//	admin.go       the connection for the proxy's own commands
//	connect.go     opens connections, and tries again where that can help
//	server.go      decides which failures are the server's
//	breaker.go     the circuit breaker that those failures open
//
// What all of those use:
//
//	conn.go        a socket to Redis, and signing in on it
//	wire.go        script calls and their replies as bytes
//	shared.go      the settings and state that all nodes have in common
//	times.go       times that goroutines share
//	errors.go      the kinds of failure
package upstream
