package relay

import "github.com/cellproxy/cellproxy/internal/door/client"

// invalidateAll tells a client with a cache to drop it.
const invalidateAll = ">2\r\n$10\r\ninvalidate\r\n_\r\n"

func newReceiver(door *Door, c *client.Conn, redis *redisConn, start progress) *receiver {
	r := &receiver{door: door, client: c, redis: redis, in: redis.Replies, progress: start}
	r.in.Source(r)
	return r
}

// run relays replies until the connection to Redis ends. The client is then closed
// too, unless a new connection can be brought to the same state.
func (r *receiver) run() {
	defer close(r.redis.done)
	stay := false
	_ = r.client.Guard(func() error { // which dismisses the client after a panic
		cause := r.relayReplies()
		r.redis.mailbox.take(&r.pending, true)
		stay = r.mayStay(cause)
		return r.deliver()
	})
	_ = r.redis.Close()
	// The sender must not see the end before it can see this.
	if !stay && !r.redis.stopped() {
		r.client.Interrupt()
	}
	r.progress.phase = ended
	r.redis.mailbox.publish(&r.progress, &r.pending)
}

// relayReplies matches Redis's replies to the pending ones, until it cannot.
func (r *receiver) relayReplies() error {
	for r.progress.phase != raw {
		r.betweenReplies = !r.in.Buffered()
		first, err := r.in.Peek()
		if err == nil {
			err = r.findPending()
		}
		if err == nil && r.progress.phase != raw {
			err = r.relayFrame(first)
		}
		if err != nil {
			return err
		}
	}
	return r.in.PassAll(&r.out)
}

// findPending is for a reply that has begun to come. It brings the pending reply
// that matches it to the head of the queue, if there is one.
func (r *receiver) findPending() error {
	for {
		if err := r.answerWithoutRedis(); err != nil || r.pending.len() > 0 {
			return err
		}
		r.redis.mailbox.take(&r.pending, false)
		if r.pending.len() == 0 {
			return nil
		}
	}
}

// relayFrame deals with the next thing that Redis has sent, whose first byte is given.
func (r *receiver) relayFrame(first byte) error {
	s, head := r.session(), r.pending.head()
	mayStartRaw := head != nil && head.kind == errorOrRaw && r.progress.late == 0
	if mayStartRaw && first != '-' && first != '>' {
		r.progress.phase = raw
		return nil
	}
	mayBeUnasked := first == '>' || s.Listening() || head == nil
	if mayBeUnasked || head.kind == confirmations {
		if unasked, err := r.relayUnasked(first); unasked || err != nil {
			return err
		}
	}
	if r.progress.late > 0 {
		r.progress.late--
		return r.in.Pass(nil)
	}

	p := *r.pending.head() // a copy, since a read can move the queue
	if first == '+' && s.InTransaction() {
		line, err := r.in.Line()
		if err != nil {
			return err
		}
		if string(line) == queuedReply {
			r.in.Skip(line)
			return r.enqueue(p)
		}
	}
	if p.kind == execReply {
		return r.relayExec(&p, first)
	}
	err := r.relayReply(&p, first)
	if err == nil {
		r.answered(&p)
	}
	return err
}

func (r *receiver) relayReply(p *pendingReply, first byte) error {
	if p.script != nil && first != '-' {
		r.door.Scripts.Remember(*p.script)
	}
	alwaysEdited := p.edit != nil && p.kind != editedIfError
	switch {
	case p.kind == signInReply:
		return r.rewriteSignIn(p)
	case p.kind == callReply:
		return r.answerCall(p)
	case first == '-' || alwaysEdited:
		return r.rewrite(p)
	}
	return r.in.Pass(r.outputFor(p))
}

// mayStay deals with the loss of the connection, and reports whether the client
// can stay, to be given another when it next needs one.
func (r *receiver) mayStay(cause error) bool {
	clientEnded := r.redis.stopped() || r.client.Interrupted() || r.client.Out.Err() != nil
	framed := r.progress.phase != raw && !r.redis.sendsRaw.Load()
	if clientEnded || !framed || !r.betweenReplies {
		return false
	}
	node := r.redis.Node
	if r.answerWithoutRedis() == nil && r.pending.len() > 0 {
		r.failCalls(node.ConnectionLost(cause))
	}
	if r.pending.len() > 0 || !r.session().Restorable() {
		return false
	}
	// A Redis that is still there meant it: CLIENT KILL, or its idle timeout.
	if !r.door.AnswersInOutage() && node.Alive() {
		return false
	}
	if r.session().Tracking() {
		r.out = append(r.out, invalidateAll...)
	}
	return true
}
