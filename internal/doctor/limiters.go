package doctor

import (
	_ "embed"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/command"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/batch"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

//go:embed rights.lua
var rightsScript string

// A feature is something that an application may use, and the commands that its script needs.
type feature struct {
	name    string
	without grade
	rights  string
	call    string // tries it, with a key after the first word
}

var features = []feature{
	{"CL.THROTTLE", failure, "get mget set psetex", "cl.throttle 1 1 10"},
	{"refunds and busy keys", warning, "incrby pexpire del", ""},
	{"fixed", warning, "get psetex", "cl.limit 1 10s USING fixed"},
	{"sliding", warning, "get psetex", "cl.limit 1 10s USING sliding"},
	{"calendar", warning, "get psetex", ""}, // a trial's key would live to the period's end
	{"counters", warning, "hget hgetall exists hset hdel pexpire", "cl.limit 1 10s USING counters"},
	{"log", warning, "lindex llen rpush lset ltrim pexpire", "cl.limit 1 10s USING log"},
	{"permits", warning, "zscore zcount zrangebyscore exists pttl zadd zrem zremrangebyscore pexpire del", "cl.acquire 1 10s trial"},
	{"RL.*", warning, "hget hscan pttl hset pexpire", "rl.reduce 1 10"},
}

// forbidden matches each version's words for a command that a script's user may not send.
var forbidden = regexp.MustCompile("NOPERM|ACL failure|can't run this command")

// checkMaster uses keys that start with key, which has a hash tag for this master.
func (e *exam) checkMaster(key string) {
	if reply := e.ask("EVAL", "return 1", "1", key); reply.IsError() {
		e.note(failure, "scripts", remedyFor(rediserr.New(reply.Text)), "%s", reply.Text)
		return
	}
	if rediserr.HasCode(rediserr.New(e.ask("EVALSHA", strings.Repeat("0", 40), "1", key).Text), "NOPERM") {
		e.note(warning, "rights", "Grant +evalsha.", "calls cannot be batched")
	}
	var working []string
	for _, f := range features {
		// A script that is refused midway could leave a key with no expiry, so rights come first.
		if missing := e.missingRights(key, f.rights); len(missing) > 0 {
			e.note(f.without, "rights", "Grant +"+strings.Join(missing, " +")+".", "too few for %s", f.name)
		} else if err := e.try(f, key+f.name); err != nil {
			e.note(f.without, "scripts", remedyFor(err), "%s: %s", f.name, err)
			if f.without == failure {
				return // the others would only repeat it
			}
		} else if f.call != "" {
			working = append(working, f.name)
		}
	}
	if len(working) > 0 {
		e.note(good, "scripts", "", "ran %s", strings.Join(working, ", "))
	}
	e.checkOverrides()
	e.checkClock(key)
	e.checkEviction()
}

// missingRights takes the names of commands, with spaces between.
func (e *exam) missingRights(key, commands string) (missing []string) {
	rights := strings.Fields(commands)
	problems := e.ask(append([]string{"EVAL", rightsScript, "1", key}, rights...)...).Items
	for i, problem := range problems[:min(len(problems), len(rights))] {
		if forbidden.MatchString(problem.Text) {
			missing = append(missing, rights[i])
		}
	}
	return missing
}

// try decides the feature's call with the proxy's own script.
func (e *exam) try(f feature, key string) error {
	if f.call == "" {
		return nil
	}
	args, call := slices.Insert(strings.Fields(f.call), 1, key), new(engine.Call)
	command.Find([]byte(args[0])).Read(&resp.Request{Args: args}, nil, call)
	var eval batch.Eval
	eval.Hold(call)
	eval.Seal(time.Now())
	request := []string{"EVAL", eval.Script.Body, "1", key}
	for _, arg := range eval.Args {
		request = append(request, string(arg))
	}
	reply := e.ask(request...)
	if reply.IsError() {
		return rediserr.New(reply.Text)
	}
	eval.Settle([]byte(reply.Text))
	return call.Err
}

func remedyFor(err error) string {
	switch {
	case rediserr.HasCode(err, "NOPERM") && strings.Contains(err.Error(), "'eval'"):
		return "Grant +eval +evalsha."
	case rediserr.HasCode(err, "NOPERM"):
		return "Grant +eval and the keys, or give --key-prefix the start of the keys that this user may use."
	case rediserr.FromReplica(err):
		return "This is a replica: use the primary's address."
	case rediserr.Misrouted(err):
		return "A slot is moving: try again."
	case errors.Is(err, engine.ErrOutage):
		return "The server takes no writes for now: check its memory, its state and the plan's limits."
	}
	return "Use a server or a plan that runs Lua scripts, with no command renamed."
}
