package embedded

import (
	"math"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// An ownCommand is one of the embedded store's, other than the limiters.
type ownCommand struct {
	arity   int
	run     func(b *backend, args []string)
	flag    string // for COMMAND
	lastKey int    // 1 for one key, -1 for all its arguments, 0 for none
	open    bool   // to clients that have not signed in
	steers  bool   // a transaction, and so is not queued
}

var commands map[string]ownCommand

// EXEC and COMMAND read the table that they are in, so it cannot be a literal.
func init() {
	commands = map[string]ownCommand{
		"multi":    {arity: 1, run: (*backend).multi, steers: true},
		"exec":     {arity: 1, run: (*backend).exec, steers: true},
		"discard":  {arity: 1, run: (*backend).discard, steers: true},
		"quit":     {arity: -1, open: true},
		"command":  {arity: -1, run: (*backend).command},
		"module":   {arity: -2, run: (*backend).module},
		"info":     {arity: -1, run: (*backend).info},
		"get":      {arity: 2, run: (*backend).get, flag: "readonly", lastKey: 1},
		"ttl":      {arity: 2, run: ttl(time.Second), flag: "readonly", lastKey: 1},
		"pttl":     {arity: 2, run: ttl(time.Millisecond), flag: "readonly", lastKey: 1},
		"exists":   {arity: -2, run: countKeys(false), flag: "readonly", lastKey: -1},
		"del":      {arity: -2, run: countKeys(true), flag: "write", lastKey: -1},
		"unlink":   {arity: -2, run: countKeys(true), flag: "write", lastKey: -1},
		"expire":   {arity: -3, run: (*backend).expire, flag: "write", lastKey: 1},
		"dbsize":   {arity: 1, run: (*backend).dbsize, flag: "readonly"},
		"flushdb":  {arity: -1, run: flush(false), flag: "write"},
		"flushall": {arity: -1, run: flush(true), flag: "write"},
	}
	for name, h := range session.Handshakes {
		commands[name] = ownCommand{arity: h.Arity, open: h.Open, steers: name == "reset", run: func(b *backend, args []string) {
			if name == "auth" && len(args) == 2 && b.door.Password == "" {
				// Clients know these words, and carry on after them.
				b.client.ReplyError("ERR AUTH <password> called without any password configured for the default user. " +
					"Are you sure your configuration is correct?")
				return
			}
			b.reply(h.Run(&b.session, b, args))
		}}
	}
}

// find returns any command but a limiter's. CL.TOP is not in the table, since package command describes it.
func find(name string) (cmd ownCommand, known bool) {
	if name == command.TopName {
		return ownCommand{arity: -1, run: (*backend).top}, true
	}
	cmd, known = commands[name]
	return cmd, known
}

func (b *backend) withKey(key string, use func(entry *keyspace.Entry, v keyspace.Value, found bool)) {
	b.store.Use(b.session.Identity.DB, func(space *keyspace.Space) {
		var entry keyspace.Entry
		entry.Open(space, key)
		defer entry.Close()
		v, found := entry.Get()
		use(&entry, v, found)
	})
}

func (b *backend) replyInt(n int64) { b.client.Replies = redcon.AppendInt(b.client.Replies, n) }

func (b *backend) get(args []string) {
	b.withKey(args[1], func(_ *keyspace.Entry, v keyspace.Value, found bool) {
		if !found {
			b.reply(resp.Null())
		} else if v.Object == nil {
			b.reply(resp.Bulk(strconv.FormatInt(v.Arrival, 10)))
		} else if text, isString := v.Object.Text(); isString {
			b.reply(resp.Bulk(text))
		} else {
			b.client.ReplyError(cell.ErrWrongType.Error())
		}
	})
}

func ttl(unit time.Duration) func(*backend, []string) {
	return func(b *backend, args []string) {
		b.withKey(args[1], func(entry *keyspace.Entry, v keyspace.Value, found bool) {
			if found {
				b.replyInt(int64(time.Duration(v.Expires-entry.Now).Round(unit) / unit))
			} else {
				b.replyInt(-2)
			}
		})
	}
}

func countKeys(remove bool) func(*backend, []string) {
	return func(b *backend, args []string) {
		var count int64
		for _, key := range args[1:] {
			b.withKey(key, func(entry *keyspace.Entry, _ keyspace.Value, found bool) {
				if found {
					count++
				}
				if found && remove {
					entry.Delete()
				}
			})
		}
		b.replyInt(count)
	}
}

// clockSlack, in seconds, is for the difference between the store's clock and the system's.
const clockSlack = 86_400

func (b *backend) expire(args []string) {
	options := args[3:]
	for _, option := range options {
		if !session.HasWord([]string{"nx", "xx", "gt", "lt"}, option) {
			b.client.ReplyError("ERR Unsupported option " + session.Clip(option))
			return
		}
	}
	nx, gt, lt := session.HasWord(options, "nx"), session.HasWord(options, "gt"), session.HasWord(options, "lt")
	seconds, ok := resp.ParseInt(args[2])
	switch {
	case nx && (gt || lt || session.HasWord(options, "xx")):
		b.client.ReplyError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case gt && lt:
		b.client.ReplyError("ERR GT and LT options at the same time are not compatible")
	case !ok:
		b.client.ReplyError(session.NotAnInteger)
	case seconds > (math.MaxInt64-time.Now().UnixNano())/int64(time.Second)-clockSlack:
		b.client.ReplyError("ERR invalid expire time in 'expire' command")
	default:
		b.withKey(args[1], func(entry *keyspace.Entry, v keyspace.Value, found bool) {
			when := entry.Now + max(seconds, 0)*int64(time.Second)
			// Every key has an expiry already, so NX never applies.
			if !found || nx || gt && when <= v.Expires || lt && when >= v.Expires {
				b.replyInt(0)
				return
			}
			v.Expires = when
			_ = entry.Put(v) // fails only for a value that has grown
			b.replyInt(1)
		})
	}
}

func (b *backend) top(args []string) {
	b.reply(command.ReadTop(&resp.Request{Args: args}).Reply(b.door.Engine.Meter, b.session.Identity))
}

func (b *backend) dbsize([]string) { b.replyInt(b.count(b.session.Identity.DB)) }

func (b *backend) count(db int) (keys int64) {
	b.store.Use(db, func(space *keyspace.Space) { keys = space.Count() })
	return keys
}

func flush(all bool) func(*backend, []string) {
	return func(b *backend, args []string) {
		if len(args) > 2 || len(args) == 2 && !session.HasWord([]string{"async", "sync"}, args[1]) {
			b.client.ReplyError(session.SyntaxError)
			return
		}
		for db := range memory.Databases {
			if all || db == b.session.Identity.DB {
				b.store.Use(db, (*keyspace.Space).Flush)
			}
		}
		if all || b.session.Identity.DB == 0 {
			b.store.Overrides.Clear()
		}
		b.reply(session.OK)
	}
}
