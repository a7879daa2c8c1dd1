package relay

import (
	"fmt"

	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
)

const queuedReply = "+QUEUED\r\n"

var errTransactionSize = &client.Dismissal{
	Reason: "queued_calls",
	Reply:  fmt.Sprintf("ERR the transaction has over %d limiter calls or %d MiB of their keys, which is cellproxy's limit: split it", maxReplies, maxBytes>>20),
}

// enqueue answers QUEUED, and keeps p for EXEC.
func (r *receiver) enqueue(p pendingReply) error {
	r.emit(&p, []byte(queuedReply))
	r.answered(&p)
	p.inExec = true
	if p.kind == plainReply {
		p.more = 0 // those that were merged into it are still pending
	}
	r.queued = appendPending(r.queued, p)
	r.queuedBytes += p.size
	if len(r.queued) > maxReplies || r.queuedBytes > maxBytes {
		return r.client.Dismiss(errTransactionSize)
	}
	return nil
}

// relayExec passes EXEC's header, and then expects the queued commands' replies
// like any others. That stays right where the header's count is wrong, as it is
// after SUBSCRIBE or CLIENT REPLY in a transaction.
func (r *receiver) relayExec(p *pendingReply, first byte) error {
	queued := r.queued
	if r.session().InTransaction() {
		r.endTransaction()
	}
	line, err := r.in.Line()
	if err != nil {
		return err
	}
	count, _ := resp.Length(line)
	if first != '*' || count < 0 { // it was aborted
		if err := r.rewrite(p); err != nil {
			return err
		}
		r.answered(p)
		return nil
	}
	r.in.Skip(line)
	for _, q := range queued {
		if q.hidden {
			count--
		} else if q.kind == localReply {
			count++
		}
	}
	r.emit(p, resp.AppendHeader(nil, '*', int(count)))
	*r.pending.head() = pendingReply{kind: noReply} // EXEC itself is answered after its commands
	r.pending.pushFront(queued)
	return nil
}

func (r *receiver) endTransaction() {
	s := r.session()
	s.Transaction, s.Watching = session.NoTransaction, false
	r.queued, r.queuedBytes = nil, 0
}
