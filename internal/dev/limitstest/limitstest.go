// Package limitstest runs limiter commands in each place that implements them.
package limitstest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/dev/lua54"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/lua"
)

// A Place has keys of its own: in Space, or else behind Client.
type Place struct {
	Name   string
	Space  *keyspace.Space
	Client *redis.Client
	// Rules are for CL.CHECK, which has no standalone script.
	Rules *rules.Set

	standalone bool
}

// Places are memory, the batch scripts and the standalone scripts, in that order.
type Places []*Place

// Start starts a Redis for the places that need one.
func Start(t testing.TB) Places {
	addr := lua54.Front(t, testredis.Start(t).Addr)
	client := func(db int) *redis.Client {
		c := redis.NewClient(&redis.Options{Addr: addr, DB: db, ReadTimeout: time.Minute, MaxRetries: -1})
		t.Cleanup(func() { c.Close() })
		return c
	}
	return Places{
		{Name: "memory", Space: keyspace.New(keyspace.DefaultMaxKeys)},
		{Name: "batch script", Client: client(1)},
		{Name: "standalone script", Client: client(2), standalone: true},
	}
}

// Do runs a command everywhere, and returns the reply on which all must agree.
func (ps Places) Do(t testing.TB, args ...string) string {
	t.Helper()
	first := ps[0].Do(t, args...)
	for _, p := range ps[1:] {
		if got := p.Do(t, args...); got != first {
			t.Fatalf("%q\n%s: %s\n%s: %s", args, ps[0].Name, first, p.Name, got)
		}
	}
	return first
}

// Play runs lines of "command => reply" everywhere.
func (ps Places) Play(t testing.TB, transcript string) {
	t.Helper()
	for line := range strings.Lines(strings.TrimSpace(transcript)) {
		line, want, _ := strings.Cut(strings.TrimSpace(line), "=>")
		if got, want := ps.Do(t, strings.Fields(line)...), strings.TrimSpace(want); got != want {
			t.Fatalf("%s\n got %s\nwant %s", line, got, want)
		}
	}
}

// Do returns a command's integers with spaces between them, or its error.
func (p *Place) Do(t testing.TB, args ...string) string {
	t.Helper()
	if p.standalone {
		return p.eval(t, args)
	}
	c, err := p.Parse(args...)
	if c == nil {
		t.Fatal(err)
	}
	if err != nil {
		return Reply(c)
	}
	p.Decide(t, c)
	return Reply(c)
}

// Parse reads a command, name first.
func (p *Place) Parse(args ...string) (*engine.Call, error) {
	c := new(engine.Call)
	limiter := command.Find([]byte(strings.ToLower(args[0])))
	if limiter == nil {
		return nil, fmt.Errorf("%s is no limiter command", args[0])
	}
	limiter.Read(&resp.Request{Args: args}, p.Rules, c)
	return c, c.Err
}

// Decide settles calls in memory, or in as few jobs of a batch.Queue as their scripts allow.
func (p *Place) Decide(t testing.TB, calls ...*engine.Call) {
	switch {
	case p.Space != nil:
		for _, c := range calls {
			if len(c.Charges) > 0 {
				memory.Decide(p.Space, c)
			}
		}
	case len(calls[0].Charges) > 0:
		queue := &batch.Queue{Conn: conn{t, p.Client}}
		for len(calls) > 0 {
			job := &batch.Job{Calls: calls[:batch.JobSize(calls)], Done: make(chan struct{}, 1)}
			queue.Submit(job)
			<-job.Done
			calls = calls[len(job.Calls):]
		}
	}
}

type conn struct {
	t      testing.TB
	client *redis.Client
}

func (c conn) Do(runs []*batch.Eval) {
	for _, run := range runs {
		cmd := c.client.EvalSha
		body := run.Script.SHA
		if run.SendBody {
			cmd, body = c.client.Eval, run.Script.Body
		}
		reply, err := cmd(c.t.Context(), body, run.Keys, anys(run.Args)...).Result()
		run.Reply = fmt.Append(nil, reply)
		if err != nil {
			run.Err = rediserr.New(err.Error())
		}
	}
}

var integersReply = regexp.MustCompile(`^(?:\*(\d+)\r\n)?((?::-?\d+\r\n)+)$`)

// Reply words a settled call as Do does.
func Reply(c *engine.Call) string {
	reply := command.Find([]byte(c.Label)).AppendReply(nil, c, 2)
	if reply[0] == '-' {
		return strings.TrimSuffix(string(reply[1:]), "\r\n")
	}
	if parts := integersReply.FindStringSubmatch(string(reply)); parts != nil {
		numbers := strings.Fields(strings.ReplaceAll(parts[2], ":", ""))
		if parts[1] == fmt.Sprint(len(numbers)) || parts[1] == "" && len(numbers) == 1 {
			return strings.Join(numbers, " ")
		}
	}
	return fmt.Sprintf("malformed reply %q", reply)
}

var limitScript, rlScript = redis.NewScript(lua.Limit()), redis.NewScript(lua.RL())

var permitScript = redis.NewScript(lua.Permit())

// eval moves the command's keys to KEYS.
func (p *Place) eval(t testing.TB, args []string) string {
	standalone, keys, rest := limitScript, []string{}, []string{}
	isLimit := strings.EqualFold(args[0], "CL.LIMIT")
	if !isLimit {
		standalone, rest = rlScript, append(rest, args[0])
	}
	if strings.EqualFold(args[0], "CL.ACQUIRE") || strings.EqualFold(args[0], "CL.RELEASE") {
		standalone = permitScript
	}
	for i, keyAt := 1, 1; i < len(args); i++ {
		if i == keyAt {
			keys = append(keys, args[i])
			continue
		}
		if rest = append(rest, args[i]); isLimit && strings.EqualFold(args[i], "AND") {
			keyAt = i + 1
		}
	}
	reply, err := standalone.Run(t.Context(), p.Client, keys, anys(rest)...).Result()
	if err != nil {
		return err.Error()
	}
	return strings.Trim(fmt.Sprint(reply), "[]")
}

func anys[T any](values []T) []any {
	out := make([]any, len(values))
	for i, v := range values {
		out[i] = v
	}
	return out
}

// Life is how long a key has left, or 0 if there is none.
func (p *Place) Life(t testing.TB, key string) time.Duration {
	if p.Space == nil {
		return max(0, p.Client.PTTL(t.Context(), key).Val())
	}
	v, now := p.value(key)
	return time.Duration(max(0, v.Expires-now))
}

// Text is a key's string, and empty if it has another type or none.
func (p *Place) Text(t testing.TB, key string) (text string) {
	if p.Space == nil {
		return p.Client.Get(t.Context(), key).Val()
	}
	if v, _ := p.value(key); v.Object != nil {
		text, _ = v.Object.Text()
	} else if v.Expires > 0 {
		text = fmt.Sprint(v.Arrival)
	}
	return text
}

func (p *Place) value(key string) (keyspace.Value, int64) {
	var e keyspace.Entry
	e.Open(p.Space, key)
	defer e.Close()
	v, _ := e.Get()
	return v, e.Now
}

// Contents is a key's type in Redis and its value, with a hash's fields in order.
func (p *Place) Contents(t testing.TB, key string) []string {
	kind := p.Client.Type(t.Context(), key).Val()
	contents := []string{kind}
	switch kind {
	case "string":
		contents = append(contents, p.Text(t, key))
	case "list":
		contents = append(contents, p.Client.LRange(t.Context(), key, 0, -1).Val()...)
	case "zset":
		contents = append(contents, p.Client.ZRange(t.Context(), key, 0, -1).Val()...)
	case "hash":
		for field, value := range p.Client.HGetAll(t.Context(), key).Val() {
			contents = append(contents, field+"="+value)
		}
		slices.Sort(contents[1:])
	}
	return contents
}
