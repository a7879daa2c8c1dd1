// Package embedded is the door for clients of the embedded store: a small Redis
// with only the limiter commands, and those that go with their keys.
package embedded

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// maxBulk is Redis's proto-max-bulk-len.
const maxBulk = 512 << 20

// A Door is what all clients of the embedded store share.
type Door struct {
	Engine   *chain.Chain
	Store    *memory.Store // the Engine's
	Rules    *rules.Live   // nil without rules
	Clients  *client.Server
	Password string
	MaxKeys  int
	Started  time.Time
}

// A backend serves one client.
type backend struct {
	door    *Door
	client  *client.Conn
	session session.State
	// store is the door's, or during EXEC the view that has it alone.
	store *memory.Store

	calls    engine.Calls       // limiter calls in a row, not yet decided
	limiters []*command.Command // of each call
	request  engine.Request

	queued     [][]string
	queuedSize int
}

// NewBackend is for client.Server.
func (d *Door) NewBackend(c *client.Conn) client.Backend {
	return &backend{door: d, client: c, session: session.New(), store: d.Store}
}

var errWrongPass = errors.New(session.WrongPass) //nolint:staticcheck // the text is Redis's

// Check implements session.Host. Comparing hashes takes the same time for any length.
func (b *backend) Check(c engine.Credentials) error {
	given, wanted := sha256.Sum256([]byte(c.Password)), sha256.Sum256([]byte(b.door.Password))
	matches := b.door.Password == "" || subtle.ConstantTimeCompare(given[:], wanted[:]) == 1
	if !matches || c.Name() != engine.DefaultUser {
		return errWrongPass
	}
	return nil
}

// About implements session.Host.
func (b *backend) About() session.About {
	return session.About{Version: session.DefaultVersion, Mode: "standalone", ClientID: b.client.ID, Databases: memory.Databases}
}

func (b *backend) Begin() error {
	b.client.In.MaxBulk = maxBulk
	if b.door.Password != "" {
		return nil
	}
	if b.client.Exposed() {
		return client.ErrProtected
	}
	b.session.Auth = session.Authenticated
	return nil
}

func (b *backend) SignedIn() (bool, error) { return b.session.Auth == session.Authenticated, nil }

func (b *backend) Serve(name []byte, req *resp.Request) error {
	if len(b.client.Replies) >= client.FlushSize {
		if err := b.Flush(); err != nil {
			return err
		}
	}
	limiter := command.Find(name)
	if limiter != nil && req.Left == 0 && b.session.Plain() {
		b.add(limiter, req)
		if len(b.calls.List) == keyspace.PrefetchKeys || limiter.Overrides {
			b.decide()
		}
		return nil
	}
	b.decide()
	switch {
	case req.Left > 0 && limiter != nil:
		b.reject(limiter.ErrorText(command.ErrTooLarge))
	case req.Left > 0:
		b.reject("ERR " + command.ErrTooLarge.Error())
	case len(req.Args) > 0:
		return b.serveOther(string(name), limiter != nil, req.Args)
	}
	return b.client.In.Rest(nil)
}

func (b *backend) serveOther(name string, isLimiter bool, args []string) error {
	cmd, known := find(name)
	var misuse string
	if name == "client" && len(args) > 1 {
		misuse = session.ClientMisuse(args)
	}
	switch {
	case name == "post" || name == "host:":
		return client.ErrHTTP
	case name == "quit":
		b.reply(session.OK)
		return client.ErrQuit
	case name == "cluster" && b.session.Auth == session.Authenticated:
		b.reject("ERR This instance has cluster support disabled: for a cluster, name one with --upstream")
	case !known && !isLimiter:
		b.reject("ERR unknown command '" + session.Clip(args[0]) + "': the embedded store has only the commands that go with " +
			"limiter keys. For the others, put a Redis behind cellproxy with --upstream")
	case known && !session.FitsArity(cmd.arity, len(args)):
		b.refuse(name, session.WrongArity(name))
	case misuse != "":
		b.reject(misuse)
	case b.session.Auth != session.Authenticated && !cmd.open:
		b.refuse(name, session.NoAuth)
	case b.session.InTransaction() && !cmd.steers:
		b.queue(name, args)
	default:
		cmd.run(b, args)
	}
	return nil
}

func (b *backend) reply(v resp.Value) {
	b.client.Replies = v.Append(b.client.Replies, b.session.Protocol)
}

func (b *backend) add(limiter *command.Command, req *resp.Request) {
	if len(b.calls.List) == 0 {
		b.request.Since = time.Now()
	}
	b.limiters = append(b.limiters, limiter)
	limiter.Read(req, b.door.Rules.Set(), b.calls.Next())
}

// decide answers the limiter calls that have been added.
func (b *backend) decide() {
	if len(b.calls.List) == 0 {
		return
	}
	b.request.Identity, b.request.Calls = b.session.Identity, b.calls.List
	b.door.Engine.DecideIn(b.store, &b.request)
	for i, c := range b.calls.List {
		b.client.Replies = b.limiters[i].AppendReply(b.client.Replies, c, b.session.Protocol)
	}
	b.calls.Clear()
	b.limiters = b.limiters[:0]
}

func (b *backend) Flush() error {
	b.decide()
	err := b.client.WriteReplies()
	if err == nil && b.session.Auth != session.Authenticated {
		err = b.client.KeepUp()
	}
	return err
}

func (*backend) Malformed(problem resp.ProtocolError) error { return client.ProtocolError(problem) }

func (*backend) Finish(error) {}
