package relay

import (
	"bytes"
	"strings"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// relayUnasked passes on a frame that is no request's one reply, if this is one.
func (r *receiver) relayUnasked(first byte) (bool, error) {
	s, p := r.session(), r.pending.head()
	subscribing := p != nil && p.kind == confirmations && !s.InTransaction() && r.progress.late == 0
	asked := p != nil || r.progress.late > 0
	mayBeMessage := first == '*' && s.Protocol == 2 && (subscribing || s.Subscribed())
	if first == '>' || mayBeMessage {
		kind, err := r.in.Kind()
		switch {
		case err != nil:
			return false, err
		case strings.HasSuffix(kind, "subscribe"):
			return true, r.confirm()
		case strings.HasSuffix(kind, "message"):
			return true, r.passUnasked()
		case first == '>':
			return true, r.passPush()
		}
	}
	if first == '+' && s.Monitoring {
		line, err := r.in.Line()
		if err != nil {
			return false, err
		}
		if line[1]-'0' < 10 && bytes.Contains(line, []byte(" [")) {
			return true, r.passUnasked()
		}
	}
	if !asked {
		return true, r.passUnasked()
	}
	return false, nil
}

func (r *receiver) passUnasked() error {
	if r.session().Listening() {
		return r.in.Pass(&r.out)
	}
	// It goes out whole, since the sender may write replies whenever the receiver waits.
	frame, err := r.readFrame()
	if err == nil {
		r.out = append(r.out, frame...)
	}
	return err
}

// passPush keeps Redis's own addresses out of a provider's notices of maintenance.
// A client would follow them, and leave the proxy.
func (r *receiver) passPush() error {
	frame, err := r.readFrame()
	if err != nil {
		return err
	}
	if kind := frame[:min(len(frame), 32)]; bytes.Contains(kind, []byte("MOVING\r")) || bytes.Contains(kind, []byte("SMIGRAT")) {
		push, _ := resp.Parse(resp.View(frame))
		if len(push.Items) < 3 || push.Items[0].Text != "MOVING" {
			return nil // a cluster's slots are followed by its redirects
		}
		// With no address, the client connects again to the one that it was given.
		push.Items = append(push.Items[:3], resp.Null())
		frame = push.Append(nil, 3)
	}
	r.out = append(r.out, frame...)
	return nil
}

// confirm takes in a subscription's confirmation, whose count is of channels
// and patterns together, or of shard channels.
func (r *receiver) confirm() error {
	frame, err := r.readFrame()
	if err != nil {
		return err
	}
	r.out = append(r.out, frame...)
	reply, ok := resp.Parse(resp.View(frame))
	if !ok || len(reply.Items) != 3 {
		return nil
	}
	kind, counts := reply.Items[0].Text, &r.session().Subscriptions
	total, _ := resp.ParseInt(reply.Items[2].Text)
	var own *int
	switch kind {
	case "subscribe", "unsubscribe":
		own, counts[0] = &counts[0], int(total)-counts[1]
	case "psubscribe", "punsubscribe":
		own, counts[1] = &counts[1], int(total)-counts[0]
	default:
		own, counts[2] = &counts[2], int(total)
	}
	switch p := r.pending.head(); {
	case p == nil || p.kind != confirmations || p.text != kind:
	case p.more > 0:
		p.more--
	case p.more == 0 || *own == 0:
		r.answered(p)
	}
	return nil
}
