package doctor

import (
	"strings"

	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// checkOverrides changes nothing. In a cluster, only the master that has the key can show that all is well.
func (e *exam) checkOverrides() {
	const topic, key = "overrides", override.HashKey
	for _, command := range [][]string{{"HMGET", key, override.VersionField}, {"HSCAN", key, "0", "COUNT", "1"}} {
		switch reply := e.ask(command...); {
		case !reply.IsError():
		case rediserr.Misrouted(rediserr.New(reply.Text)):
			return
		case rediserr.HasCode(rediserr.New(reply.Text), "WRONGTYPE"):
			e.note(warning, topic, "Delete that key.", "%s is no hash, so there can be no overrides or bans", key)
			return
		default:
			e.note(warning, topic, "With --rules, grant +hmget +hscan ~"+key+".", "this user may not read them, so a proxy would miss every override and ban")
			return
		}
	}
	missing := e.missingRights(key, "hget hset hdel")
	if e.ask("EVAL", "return 1", "1", key).IsError() {
		missing = append(missing, "eval ~"+key)
	}
	if len(missing) > 0 {
		e.note(warning, topic, "With --rules, grant +"+strings.Join(missing, " +")+".", "this user may not change them, as ban_for does")
	} else {
		e.note(good, topic, "", "this user may read and change them")
	}
}
