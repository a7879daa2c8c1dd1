package upstream

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// Decide implements engine.Store. It takes calls to the lanes of the nodes that
// own their keys, a job at a time. Each job has the whole timeout.
func (u *Upstream) Decide(r *engine.Request) {
	d := dispatchers.Get().(*dispatcher)
	defer dispatchers.Put(d)
	d.up, d.identity = u, r.Identity
	r.Fail(engine.Redis, nil)
	for calls := r.Calls; len(calls) > 0; {
		n := batch.JobSize(calls)
		if scattered := slices.IndexFunc(calls[:n], u.Scattered); scattered == 0 {
			n = 1
			d.split(calls[0])
		} else {
			if scattered > 0 {
				n = scattered
			}
			d.follow(calls[:n])
		}
		calls = calls[n:]
	}
	if r.Identity.Own {
		for _, c := range r.Calls {
			failIfDeclined(c)
		}
	}
}

// failIfDeclined is for a call that cannot go in place.
func failIfDeclined(c *engine.Call) {
	if noLane, ok := errors.AsType[*NoLane](c.Err); ok {
		c.Err = noLane.Cause
	}
}

// Scattered reports whether a call's keys cannot be in one script call.
func (u *Upstream) Scattered(c *engine.Call) bool {
	for i := 1; i < len(c.Charges); i++ {
		if u.group(c.Charges[i].Key) != u.group(c.Key()) {
			return true
		}
	}
	return false
}

// group is the same for keys that can be in one script call.
func (u *Upstream) group(key string) uint64 {
	if u.slotted.Load() {
		return uint64(slot.Of(key))
	}
	return 0
}

// NoteSlots learns from an error that scripts must keep to one slot. Some
// providers' clusters show that, and nothing else, behind a single address.
func (u *Upstream) NoteSlots(err error) {
	if rediserr.HasCode(err, "CROSSSLOT") && !u.slotted.Swap(true) {
		u.log.Info("Redis keeps each script to one slot, so calls are batched by slot")
	}
}

// A dispatcher is the working memory of one request.
type dispatcher struct {
	up       *Upstream
	identity engine.Identity
	deadline time.Time
	parcels  []*parcel
	used     int // how many of parcels
}

var dispatchers = sync.Pool{New: func() any { return new(dispatcher) }}

// A parcel is the calls that go to one lane.
type parcel struct {
	batch.Job
	node   *Node
	asking bool
	lane   *lane
}

// A retry is a call that Redis has proved not to have run.
type retry struct {
	call *engine.Call
	ask  *Node // where ASK has sent it
}

var errSlowLane = &NoLane{Cause: errors.New("it is still connecting")}

// split decides a call key by key.
func (d *dispatcher) split(whole *engine.Call) {
	inner := dispatcher{up: d.up, identity: d.identity}
	engine.Split(whole, func(parts []*engine.Call) {
		// Parts may need different scripts. Each job has a timeout of its own, or a silent
		// node would leave none for the others.
		for rest := parts; len(rest) > 0; {
			n := batch.JobSize(rest)
			inner.follow(rest[:n])
			rest = rest[n:]
		}
		for _, part := range parts {
			failIfDeclined(part) // other parts may have been charged
		}
	})
}

// follow decides calls that make one job, wherever Redis sends them.
func (d *dispatcher) follow(calls []*engine.Call) {
	d.deadline = time.Now().Add(d.up.timeout)
	if d.up.Clustered() {
		for _, c := range calls {
			d.assign(retry{call: c})
		}
	} else {
		p := d.parcelFor(d.up.Default(), false)
		p.Calls = append(p.Calls, calls...)
	}
	for try := 0; ; try++ {
		retries := d.deliver(try)
		if len(retries) == 0 {
			return
		}
		// The first redirects are normal, and are followed at once, even by a call that has
		// spent its time in a queue. After them, the cluster needs time.
		pause := time.Duration(max(0, try-2)) * time.Millisecond
		if least := d.up.timeout / 8; pause == 0 && time.Until(d.deadline) < least {
			d.deadline = time.Now().Add(least)
		} else if pause > 0 && time.Until(d.deadline) <= pause {
			for _, r := range retries {
				if rediserr.Misrouted(r.call.Err) {
					r.call.Err = errRedirects
				}
			}
			return
		}
		time.Sleep(pause)
		for _, r := range retries {
			d.assign(r)
		}
	}
}

func (d *dispatcher) assign(r retry) {
	node := r.ask
	if node == nil {
		node = d.up.Owner(r.call.Key())
	}
	p := d.parcelFor(node, r.ask != nil)
	p.Calls = append(p.Calls, r.call)
}

func (d *dispatcher) parcelFor(node *Node, asking bool) *parcel {
	for _, p := range d.parcels[:d.used] {
		if p.node == node && p.asking == asking {
			return p
		}
	}
	if d.used == len(d.parcels) {
		d.parcels = append(d.parcels, &parcel{Job: batch.Job{Done: make(chan struct{}, 1)}})
	}
	p := d.parcels[d.used]
	d.used++
	p.node, p.asking, p.Calls = node, asking, p.Calls[:0]
	return p
}

// deliver sends every parcel, waits for all, and returns what must be sent again.
func (d *dispatcher) deliver(try int) (retries []retry) {
	parcels := d.parcels[:d.used]
	d.used = 0
	for _, p := range parcels {
		if err := d.submit(p); err != nil {
			for _, c := range p.Calls {
				c.Err = err
			}
		}
	}
	for _, p := range parcels {
		if p.lane != nil {
			<-p.Done
			p.lane.users.Add(-1)
		}
		for _, c := range p.Calls {
			if c.Err == nil {
				continue
			}
			if again, ask := d.review(c, p.node, try); again {
				retries = append(retries, retry{c, ask})
			}
		}
		clear(p.Calls)
		p.node, p.lane = nil, nil
	}
	return retries
}

func (d *dispatcher) submit(p *parcel) error {
	if p.node == nil {
		return errNoNode
	}
	l, err := p.node.lane(d.identity, p.asking)
	if err != nil {
		return err
	}
	mayGoInPlace := !d.identity.Own && !d.up.slotted.Load()
	if mayGoInPlace && l.tooSlowToConnect() {
		l.users.Add(-1)
		return errSlowLane
	}
	p.lane, p.Deadline = l, d.deadline
	l.queue.Submit(&p.Job)
	return nil
}

// review says whether a call that failed has surely not run, and may do better
// if it is sent again.
func (d *dispatcher) review(c *engine.Call, from *Node, try int) (again bool, ask *Node) {
	if noLane, ok := errors.AsType[*NoLane](c.Err); ok {
		// The lane may have tried another client's credentials, which have expired.
		return noLane.tried != nil && *noLane.tried != d.identity.Credentials, nil
	}
	reply, isReply := c.Err.(rediserr.Reply) //nolint:errorlint // a wrapped reply is only a cause
	if !isReply {
		return errors.Is(c.Err, errRetired) && d.up.ctx.Err() == nil, nil
	}
	switch rediserr.Code(reply) {
	case "MOVED":
		return d.up.redirect(string(reply), from) != nil, nil
	case "ASK":
		ask = d.up.redirect(string(reply), from)
		return ask != nil, ask
	case "TRYAGAIN", "CROSSSLOT":
		if len(c.Charges) > 1 {
			d.split(c) // a migrating slot takes keys only one at a time
			return false, nil
		}
		return true, nil
	}
	if rediserr.ForbidsEvalSHA(reply) {
		c.Err = &NoLane{Cause: reply}
		return false, nil
	}
	from.Note(reply)
	return try == 0 && from.Demoted(reply), nil
}
