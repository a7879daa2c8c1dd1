package upstream

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

const (
	// An answer is used for this long, and a question that got none is not repeated for retryPause.
	answerLifetime = 10 * time.Minute
	retryPause     = time.Second
)

// serverInfo caches what a server says of its users and its commands. Each is asked for when it is first needed.
type serverInfo struct {
	admin *admin

	// firstPassword is the first that a client of the default user had.
	firstPassword atomic.Pointer[string]
	usersMu       sync.Mutex
	usersExpire   time.Time
	hasUsers      bool

	evalSHA *lru.Cache[string, right] // by user

	commands     atomic.Pointer[Commands]
	nextCommands atomicTime // when to ask for them again
}

type right struct {
	granted bool
	expires time.Time
}

func newServerInfo(a *admin) *serverInfo {
	info := &serverInfo{admin: a}
	info.evalSHA, _ = lru.New[string, right](1024) // fails only for a size below 1
	return info
}

// sameUser reports whether id, which Redis has accepted, has the rights and keys of
// all others with its user's name. On a server with no users, such as Kvrocks,
// each password can stand for keys of its own.
func (info *serverInfo) sameUser(id engine.Identity) bool {
	if !id.Given || id.User != engine.DefaultUser {
		return true
	}
	if info.firstPassword.Load() == nil {
		info.firstPassword.CompareAndSwap(nil, new(id.Password))
	}
	if *info.firstPassword.Load() == id.Password {
		return true
	}
	info.usersMu.Lock()
	defer info.usersMu.Unlock()
	if !info.hasUsers && time.Now().After(info.usersExpire) {
		reply, err := info.admin.askAs(id, "ACL", "WHOAMI")
		info.hasUsers = reply.Text == engine.DefaultUser || rediserr.HasCode(errorOf(reply), "NOPERM")
		info.usersExpire = time.Now().Add(retryPause)
		if err == nil && rediserr.UnknownCommand(errorOf(reply)) {
			info.usersExpire = time.Now().Add(answerLifetime)
		}
	}
	return info.hasUsers
}

// MayEvalSHA reports whether a client is sure to have the right to EVALSHA. In a
// transaction, a command that it may not send would spoil all the others.
func (info *serverInfo) MayEvalSHA(id engine.Identity) bool {
	known, ok := info.evalSHA.Get(id.Name())
	if ok && time.Now().Before(known.expires) {
		return known.granted
	}
	reply, err := info.admin.askAs(id, "EVALSHA", strings.Repeat("0", 40), "1", "cellproxy:probe")
	// A refusal of the key, or of its place, comes after the check of the command.
	refusal := errorOf(reply)
	known.granted = rediserr.HasCode(refusal, "NOSCRIPT", "MOVED", "ASK", "NOPERM") && !rediserr.ForbidsEvalSHA(refusal)
	known.expires = time.Now().Add(time.Minute)
	if err != nil {
		known.expires = time.Now().Add(retryPause)
	}
	info.evalSHA.Add(id.Name(), known)
	return known.granted
}

// A Command is what the server's COMMAND says of one.
type Command struct {
	Blocks bool
	// FirstKey, LastKey and KeyStep give the positions of all its keys. FirstKey is
	// 0 if it has none, or they cannot be told so. A negative LastKey counts from the end.
	FirstKey, LastKey, KeyStep int
}

// Commands are by name, in lower case.
type Commands map[string]Command

// Commands returns the server's commands, or nil while they are not known. It
// does not wait: it asks in the background, with id's rights if the proxy's own will not do.
func (info *serverInfo) Commands(id engine.Identity, now time.Time) Commands {
	if up := info.admin.server.up; info.nextCommands.claim(now, up.adminTimeout()+retryPause) {
		up.spawn(func() { info.learnCommands(id) })
	}
	if commands := info.commands.Load(); commands != nil {
		return *commands
	}
	return nil
}

func (info *serverInfo) learnCommands(id engine.Identity) {
	reply, err := info.admin.askFor(id, "COMMAND")
	switch {
	case err != nil:
	case reply.IsError():
		info.nextCommands.set(time.Now().Add(time.Minute)) // each refusal is a line in Redis's ACL LOG
	default:
		info.commands.Store(new(parseCommands(reply)))
		info.nextCommands.set(time.Now().Add(answerLifetime))
	}
}

// parseCommands reads entries of a name, an arity, flags, three numbers for the keys, and categories.
func parseCommands(reply resp.Value) Commands {
	commands := Commands{}
	for _, entry := range reply.Items {
		if len(entry.Items) < 6 {
			continue
		}
		has := func(field int, word string) bool {
			return field < len(entry.Items) && slices.ContainsFunc(entry.Items[field].Items, func(v resp.Value) bool { return v.Text == word })
		}
		number := func(field int) int {
			n, _ := resp.ParseInt(entry.Items[field].Text)
			return int(n)
		}
		c := Command{Blocks: has(2, "blocking") || has(6, "@blocking")}
		if !has(2, "movablekeys") && !has(2, "pubsub") && number(5) > 0 {
			c.FirstKey, c.LastKey, c.KeyStep = number(3), number(4), number(5)
		}
		commands[strings.Clone(strings.ToLower(entry.Items[0].Text))] = c
	}
	return commands
}

// A clientList caches a server's CLIENT LIST. One reply serves all connections that are older than it.
type clientList struct {
	mu    sync.Mutex
	ids   map[[2]string]string // by the addresses of both ends
	asked time.Time
}

// find returns Redis's ID for c, if it can.
// It goes by both ends' addresses, so behind a forwarder it finds nothing, and not another's connection.
func (l *clientList) find(a *admin, c *conn) (redisID string, tryAgain bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.asked.Before(c.opened) {
		now := time.Now()
		reply, err := a.ask("CLIENT", "LIST")
		if err != nil {
			return "", true
		}
		l.ids, l.asked = map[[2]string]string{}, now
		for line := range strings.Lines(reply.Text) {
			fields := clientFields(line)
			server := cmp.Or(fields["laddr"], c.RemoteAddr().String()) // which Redis 6.0 leaves out
			l.ids[[2]string{fields["addr"], server}] = fields["id"]
		}
	}
	return l.ids[[2]string{c.LocalAddr().String(), c.RemoteAddr().String()}], false
}

// clientFields reads a line of CLIENT LIST.
func clientFields(line string) map[string]string {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(line) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	return fields
}
