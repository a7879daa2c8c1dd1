package compat_test

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/algorithm/cell"
	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/dev/lua54"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/lua"
)

// freezeClock goes before a script. TIME then answers with the last argument,
// and a key's life goes to the hash "lives" instead of running on the real clock.
const freezeClock = `local frozenMicros = tonumber(table.remove(ARGV))
local redis = setmetatable({ pcall = function(name, ...)
  if name == 'TIME' then
    return { string.format('%d', math.floor(frozenMicros / 1e6)), string.format('%d', frozenMicros % 1e6) }
  end
  local args, lifeAt = { ... }, ({ PSETEX = 2, PEXPIRE = 2, SET = 4 })[name]
  local life = args[lifeAt]
  if life and string.match(life, '^[1-9]%d?%d?%d?%d?$') then
    args[lifeAt] = '100000' -- on the stand-in for Lua 5.4, a key can expire during a script
  end
  local reply = redis.pcall(name, unpack(args))
  local created = args[6] == 'GET' and not reply
  if created or (name == 'PSETEX' or name == 'SET') and reply and reply.ok or name == 'PEXPIRE' and reply == 1 then
    redis.call('HSET', 'lives', args[1], life)
    redis.call('PERSIST', args[1])
  end
  return reply
end }, { __index = redis })
`

// A frozenRedis is a real server on which scripts see the time as now.
type frozenRedis struct {
	t       *testing.T
	client  *redis.Client
	scripts map[string]*redis.Script
	now     int64
	// crossing is for byNode. It learns that the server lets scripts cross slots.
	crossing batch.Shortcuts
}

func startFrozenRedis(t *testing.T) *frozenRedis {
	client := redis.NewClient(&redis.Options{Addr: lua54.Front(t, testredis.Start(t).Addr), ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return &frozenRedis{t: t, client: client, scripts: map[string]*redis.Script{}, now: 1.8e18}
}

func (r *frozenRedis) eval(body string, keys []string, args []any) *redis.Cmd {
	if r.scripts[body] == nil {
		r.scripts[body] = redis.NewScript(freezeClock + body)
	}
	return r.scripts[body].Run(r.t.Context(), r.client, keys, append(args, r.now/1000)...)
}

// Do implements batch.Conn.
func (r *frozenRedis) Do(runs []*batch.Eval) {
	for _, run := range runs {
		run.Seal(time.Unix(0, r.now)) // a calendar's periods are those around the caller's time
		var args []any
		for _, arg := range run.Args {
			args = append(args, arg)
		}
		declared := run.Keys
		if run.KeysInArgs {
			declared = nil
			for _, key := range run.Keys {
				args = append(args, key)
			}
		}
		reply, err := r.eval(run.Script.Body, declared, args).Result()
		run.Reply, run.Err = fmt.Append(nil, reply), nil
		if err != nil {
			run.Err = rediserr.New(err.Error())
		}
	}
}

// batch decides the calls in as few script calls as their scripts allow.
func (r *frozenRedis) batch(calls ...*engine.Call) { r.batchWith(new(batch.Shortcuts), calls) }

// byNode is batch with no key declared, as under --cluster-batch node.
func (r *frozenRedis) byNode(calls ...*engine.Call) {
	r.crossing.AcrossSlots.Store(true)
	r.batchWith(&r.crossing, calls)
}

func (r *frozenRedis) batchWith(shortcuts *batch.Shortcuts, calls []*engine.Call) {
	for len(calls) > 0 {
		job := &batch.Job{Calls: calls[:batch.JobSize(calls)], Done: make(chan struct{}, 1)}
		(&batch.Queue{Conn: r, Shortcuts: shortcuts}).Submit(job)
		<-job.Done
		calls = calls[len(job.Calls):]
	}
}

// alone decides each call as the proxy does in place.
func (r *frozenRedis) alone(calls ...*engine.Call) {
	for _, c := range calls {
		var run batch.Eval
		run.Hold(c)
		r.Do([]*batch.Eval{&run})
		if run.Err != nil {
			run.Fail(run.Err)
		} else {
			run.Settle(run.Reply)
		}
	}
}

var throttleLua = lua.Throttle()

// script answers CL.THROTTLE's arguments with the single script.
func (r *frozenRedis) script(command []string) string {
	var args []any
	for _, arg := range command[min(1, len(command)):] {
		args = append(args, arg)
	}
	fields, err := r.eval(throttleLua, command[:min(1, len(command))], args).Int64Slice()
	if err != nil {
		return err.Error()
	}
	return strings.Trim(fmt.Sprint(fields), "[]")
}

// viaCall answers CL.THROTTLE's arguments in Go, with decide for a store.
func viaCall(args []string, decide func(...*engine.Call)) string {
	c := readThrottle(args)
	if c.Err == nil {
		decide(c)
	}
	return replyTo(c)
}

func readThrottle(args []string) *engine.Call {
	c := new(engine.Call)
	command.Find([]byte("cl.throttle")).Read(&resp.Request{Args: append([]string{"CL.THROTTLE"}, args...)}, nil, c)
	return c
}

func replyTo(c *engine.Call) string {
	reply, _ := resp.Parse(string(command.Find([]byte("cl.throttle")).AppendReply(nil, c, 2)))
	words := []string{reply.Text}
	for _, item := range reply.Items {
		words = append(words, item.Text)
	}
	return strings.TrimPrefix(strings.Join(words, " "), " ")
}

func wireReply(res cell.Result) string {
	c := readThrottle([]string{"k", "0", "1", "1"})
	c.Charges[0].Limit.Capacity = res.Limit
	res.SetVerdict(&c.Charges[0].Verdict)
	return replyTo(c)
}

// A wirePath is one way from CL.THROTTLE's arguments through Redis to a reply.
type wirePath struct {
	name   string
	answer func(command []string) string
}

func (r *frozenRedis) paths() []wirePath {
	return []wirePath{
		{"script", r.script},
		{"batch", func(command []string) string { return viaCall(command, r.batch) }},
		{"in place", func(command []string) string { return viaCall(command, r.alone) }},
	}
}

// load empties the server, and sets each key whose value is not "-".
func (r *frozenRedis) load(keys, values []string) {
	pipe, ctx := r.client.Pipeline(), r.t.Context()
	pipe.Del(ctx, append([]string{"lives"}, keys...)...)
	for i, value := range values {
		if value != "-" {
			pipe.Set(ctx, keys[i], value, 0)
		}
	}
	if _, err := pipe.Exec(ctx); err != nil {
		r.t.Fatal(err)
	}
}

// debts returns each key's arrival time, or 0 if it has no debt. It checks that
// what was written since the last look has a debt, is in redis-cell's form, and
// expires in the millisecond in which the debt ends.
func (r *frozenRedis) debts(keys ...string) []int64 {
	pipe, ctx := r.client.Pipeline(), r.t.Context()
	values, lives := pipe.MGet(ctx, keys...), pipe.HGetAll(ctx, "lives")
	pipe.Del(ctx, "lives")
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		r.t.Fatal(err)
	}
	arrivals := make([]int64, len(keys))
	for i, value := range values.Val() {
		text, exists := value.(string)
		arrival := arrivalOf(text, r.now)
		if life, written := lives.Val()[keys[i]]; written && exists {
			want := strconv.FormatInt((arrival+999_999)/1e6-r.now/1e6, 10)
			if text != strconv.FormatInt(arrival, 10) || life != want {
				r.t.Fatalf("at %d, %s was stored for %s ms, want %s", r.now, text, life, want)
			}
		}
		arrivals[i] = arrival
	}
	return arrivals
}

// arrivalOf reads a stored value. One that is no debt at now is 0.
func arrivalOf(text string, now int64) int64 {
	if arrival, err := strconv.ParseInt(text, 10, 64); err == nil && arrival > now {
		return arrival
	}
	return 0
}
