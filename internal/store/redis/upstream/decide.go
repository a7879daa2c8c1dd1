package upstream

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// A dispatcher takes the calls of one request to their nodes.
type dispatcher struct {
	up       *topology
	identity engine.Identity
	deadline time.Time
	jobs     []*nodeJob
	used     int // how many of jobs are in use; the rest are kept for their memory
}

var dispatchers = sync.Pool{New: func() any { return new(dispatcher) }}

// A nodeJob is the calls that go to one lane.
type nodeJob struct {
	batch.Job
	node   *Node
	asking bool // Redis has sent them to the node with ASK
	lane   *lane
}

// A retry is a call that Redis has proved not to have run.
type retry struct {
	call *engine.Call
	ask  *Node // where ASK has sent it
}

var errSlowLane = &NoLane{Cause: errors.New("it is still connecting")}

// decide takes the calls a job at a time. Each job has the whole timeout.
func (d *dispatcher) decide(calls []*engine.Call) {
	for len(calls) > 0 {
		n := batch.JobSize(calls)
		if crossSlot := slices.IndexFunc(calls[:n], d.up.CrossSlot); crossSlot == 0 {
			n = 1
			d.split(calls[0])
		} else {
			if crossSlot > 0 {
				n = crossSlot
			}
			d.decideJob(calls[:n])
		}
		calls = calls[n:]
	}
}

// split decides a call key by key.
func (d *dispatcher) split(whole *engine.Call) {
	inner := dispatcher{up: d.up, identity: d.identity}
	engine.Split(whole, func(parts []*engine.Call) {
		inner.decide(parts)
		failDeclined(parts) // other parts may have been charged
	})
}

// failDeclined is for calls that cannot go on a client's own connection when no lane takes them.
func failDeclined(calls []*engine.Call) {
	for _, c := range calls {
		if noLane, ok := errors.AsType[*NoLane](c.Err); ok {
			c.Err = noLane.Cause
		}
	}
}

// decideJob decides calls that make one job, wherever Redis sends them.
func (d *dispatcher) decideJob(calls []*engine.Call) {
	d.deadline = time.Now().Add(d.up.Timeout)
	if d.up.Clustered() {
		for _, c := range calls {
			d.assign(retry{call: c})
		}
	} else {
		job := d.jobFor(d.up.Default(), false)
		job.Calls = append(job.Calls, calls...)
	}
	for try := 0; ; try++ {
		retries := d.sendJobs(try)
		if len(retries) == 0 {
			return
		}
		// The first redirects are normal, and are followed at once, even by a call that has
		// spent its time in a queue. After them, the cluster needs time.
		pause := time.Duration(max(0, try-2)) * time.Millisecond
		if least := d.up.Timeout / 8; pause == 0 && time.Until(d.deadline) < least {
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

// assign adds a call to the job for its node.
func (d *dispatcher) assign(r retry) {
	node := r.ask
	if node == nil {
		node = d.up.Owner(r.call.Key())
	}
	job := d.jobFor(node, r.ask != nil)
	job.Calls = append(job.Calls, r.call)
}

func (d *dispatcher) jobFor(node *Node, asking bool) *nodeJob {
	for _, job := range d.jobs[:d.used] {
		if job.node == node && job.asking == asking {
			return job
		}
	}
	if d.used == len(d.jobs) {
		d.jobs = append(d.jobs, &nodeJob{Job: batch.Job{Done: make(chan struct{}, 1)}})
	}
	job := d.jobs[d.used]
	d.used++
	job.node, job.asking, job.Calls = node, asking, job.Calls[:0]
	return job
}

// sendJobs sends every nodeJob, waits for all, and returns what must be sent again.
func (d *dispatcher) sendJobs(try int) (retries []retry) {
	jobs := d.jobs[:d.used]
	d.used = 0
	for _, job := range jobs {
		if err := d.submit(job); err != nil {
			for _, c := range job.Calls {
				c.Err = err
			}
		}
	}
	for _, job := range jobs {
		if job.lane != nil {
			<-job.Done
			job.lane.users.Add(-1)
		}
		for _, c := range job.Calls {
			if c.Err == nil {
				continue
			}
			if again, ask := d.shouldRetry(c, job.node, try); again {
				retries = append(retries, retry{c, ask})
			}
		}
		clear(job.Calls)
		job.node, job.lane = nil, nil
	}
	return retries
}

func (d *dispatcher) submit(job *nodeJob) error {
	if job.node == nil {
		return errNoNode
	}
	l, err := job.node.lanes.get(d.identity, job.asking)
	if err != nil {
		return err
	}
	mayGoInPlace := !d.identity.Own && !d.up.slotted.Load()
	if mayGoInPlace && l.tooSlowToConnect() {
		l.users.Add(-1)
		return errSlowLane
	}
	job.lane, job.Deadline = l, d.deadline
	l.queue.Submit(&job.Job)
	return nil
}

// shouldRetry says whether a call that failed has surely not run, and may do better
// if it is sent again.
func (d *dispatcher) shouldRetry(c *engine.Call, from *Node, try int) (again bool, ask *Node) {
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
	from.NoteError(reply)
	return try == 0 && from.Demoted(reply), nil
}
