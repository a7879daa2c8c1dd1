package follow

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/script"
)

const (
	// batchSize is how many changes one script call makes, which takes Redis about a millisecond.
	batchSize = 128
	// banPause is how long rules' bans are gathered before they are sent.
	banPause = 10 * time.Millisecond
)

var changeScript = script.New("override")

// As returns the records as a caller may use them, who has its own way to Redis.
func (f *Follower) As(caller override.Redis) override.Store { return store{f, caller} }

type store struct {
	*Follower
	caller override.Redis
}

func (s store) Change(ctx context.Context, changes []*override.Change) error {
	// A process that cannot see a change would go on as if it had not been made.
	if s.failure.Load() != nil {
		if err := s.update(ctx); isForbidden(err) {
			return fmt.Errorf("this process may not read %s, so it changes no overrides or bans: "+
				"connect it to Redis (a proxy, by --upstream) as a user with +hmget +hscan on that key", s.key)
		}
	}
	s.saveBans() // or one of them could land after its own lift
	if err := s.write(ctx, s.caller, changes); err != nil {
		return err
	}
	_ = s.update(ctx) // the changes are made all the same, and the next update will bring them
	return nil
}

func (s store) List(ctx context.Context, domain, cursor string) (next string, records []override.Record, err error) {
	if _, err := strconv.ParseUint(cursor, 10, 64); err != nil {
		return "", nil, override.ErrCursor
	}
	var pairs []string
	err = s.caller(ctx, s.key, func(conn override.Conn) (err error) {
		next, pairs, err = scan(conn, s.key, cursor, "*:"+override.Literal(domain)+":*")
		return err
	})
	for pair := range slices.Chunk(pairs, 2) {
		name, isRecord := override.ParseField(pair[0])
		if terms, ok := override.Decode(name.Kind, pair[1]); ok && isRecord && name.Domain == domain {
			records = append(records, override.Record{Name: name, Terms: terms})
		}
	}
	return next, records, err
}

// write makes changes, and gives each its outcome.
func (f *Follower) write(ctx context.Context, redis override.Redis, changes []*override.Change) error {
	for batch := range slices.Chunk(changes, batchSize) {
		args := []string{"EVAL", changeScript.Body, "1", f.key, override.NewToken(), strconv.Itoa(logSlots)}
		for _, c := range batch {
			countField, most := c.Cap()
			args = append(args, c.Field(), c.Value, c.If, countField, strconv.Itoa(most))
		}
		var replies []string
		err := redis(ctx, f.key, func(conn override.Conn) (err error) {
			replies, err = conn(args...)
			return err
		})
		if err != nil {
			return err
		}
		if len(replies) != len(batch) {
			return errReply
		}
		for i, c := range batch {
			if c.Full = replies[i] == "-"; !c.Full {
				c.Old = strings.TrimPrefix(replies[i], "+")
			}
		}
	}
	return nil
}

// A banQueue has the bans that rules have made here, on their way to Redis.
type banQueue struct {
	mu      sync.Mutex
	waiting []*override.Change
	// saving is held while some are being written.
	saving sync.Mutex
}

func (f *Follower) queueBan(c *override.Change) {
	q := &f.bans
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiting = append(q.waiting, c); len(q.waiting) == 1 {
		time.AfterFunc(banPause, f.saveBans)
	}
}

// saveBans drops those that Redis does not take. The caller's next denial bans it again.
func (f *Follower) saveBans() {
	q := &f.bans
	q.saving.Lock()
	defer q.saving.Unlock()
	q.mu.Lock()
	bans := q.waiting
	q.waiting = nil
	q.mu.Unlock()
	if len(bans) == 0 {
		return
	}
	if err := f.write(f.ctx, f.redis, bans); err == nil {
		_ = f.update(f.ctx) // it logs its failure
	} else if f.ctx.Err() == nil {
		f.warnRarely("cannot store the bans that ban_for makes, so its limit alone denies", "key", f.key, "cause", err)
	}
	for _, c := range bans {
		f.Table.Settle(c)
	}
}
