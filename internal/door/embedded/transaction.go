package embedded

import (
	"fmt"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// maxTransaction is the most that a transaction holds, counting 16 bytes more for each argument.
const maxTransaction = 16 << 20

// reject refuses a command before it runs, which spoils a transaction.
func (b *backend) reject(text string) {
	b.client.ReplyError(text)
	if b.session.Transaction == session.Queueing {
		b.session.Transaction, b.queued = session.Aborted, nil
	}
}

// refuse is reject for any command: a refused EXEC ends its transaction.
func (b *backend) refuse(name, text string) {
	if name != "exec" {
		b.reject(text)
		return
	}
	b.session.Transaction, b.queued = session.NoTransaction, nil
	b.client.ReplyError("EXECABORT Transaction discarded because of: " + strings.TrimPrefix(text, "ERR "))
}

func (b *backend) multi([]string) {
	if b.session.InTransaction() {
		b.client.ReplyError("ERR MULTI calls can not be nested")
		return
	}
	b.session.Transaction, b.queued, b.queuedSize = session.Queueing, nil, 0
	b.reply(session.OK)
}

// queue keeps a command for EXEC, with its name in lower case.
func (b *backend) queue(name string, args []string) {
	for _, arg := range args {
		b.queuedSize += 16 + len(arg)
	}
	if b.queuedSize > maxTransaction {
		b.reject(fmt.Sprintf("ERR the transaction is over cellproxy's limit of %d MiB: split it", maxTransaction>>20))
		return
	}
	if b.session.Transaction == session.Queueing {
		kept := resp.Keep(args)
		kept[0] = name
		b.queued = append(b.queued, kept)
	}
	b.reply(resp.Status("QUEUED"))
}

func (b *backend) discard([]string) {
	if !b.session.InTransaction() {
		b.client.ReplyError("ERR DISCARD without MULTI")
		return
	}
	b.session.Transaction, b.queued = session.NoTransaction, nil
	b.reply(session.OK)
}

func (b *backend) exec([]string) {
	was, queued := b.session.Transaction, b.queued
	b.session.Transaction, b.queued = session.NoTransaction, nil
	switch was {
	case session.NoTransaction:
		b.client.ReplyError("ERR EXEC without MULTI")
	case session.Aborted:
		b.client.ReplyError("EXECABORT Transaction discarded because of previous errors.")
	default:
		b.client.Replies = redcon.AppendArray(b.client.Replies, len(queued))
		b.door.Store.Atomically(func(view *memory.Store) {
			b.store = view
			b.runAll(queued)
			b.store = b.door.Store
		})
	}
}

func (b *backend) runAll(queued [][]string) {
	for _, args := range queued {
		if limiter := command.Find([]byte(args[0])); limiter != nil {
			b.add(limiter, &resp.Request{Args: args})
			b.decide()
		} else if cmd, known := find(args[0]); known {
			cmd.run(b, args)
		}
		if len(b.client.Replies) >= client.FlushSize {
			_ = b.client.WriteReplies() // never blocks; a failure ends the connection, and not the transaction
		}
	}
}
