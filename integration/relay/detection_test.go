package relay

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/proxy"
)

var limiterNames = []string{"cl.throttle", "cl.limit", "cl.check", "rl.reduce", "rl.get", "rl.sessionize", "rl.preduce", "rl.pget", "rl.psessionize", "cl.acquire", "cl.release"}

// moduleAnswers are redis-cell's on Redis 7.0, in RESP3, with a space for each
// CRLF. Only the path is ours.
var moduleAnswers = map[string]string{
	"MODULE LIST": "%4 $4 name $10 redis-cell $3 ver :1 $4 path $9 cellproxy $4 args *0 ",
	"COMMAND INFO Cl.Throttle": "*1 *10 $11 cl.throttle :-1 ~2 +write +module :1 :1 :1 ~0 ~0 ~1 %3 $5 flags ~3 +RW +access +update " +
		"$12 begin_search %2 $4 type $5 index $4 spec %1 $5 index :1 " +
		"$9 find_keys %2 $4 type $5 range $4 spec %3 $7 lastkey :0 $7 keystep :1 $5 limit :0 ~0 ",
	"INFO modules":                                " module:name=redis-cell,ver=1,api=1,filters=0,usedby=[],using=[],options=[] ",
	"COMMAND GETKEYS cl.throttle k 1 1 1":         "*1 $1 k ",
	"COMMAND DOCS cl.throttle":                    "%1 $11 cl.throttle %2 $5 group $6 module $6 module $10 redis-cell ",
	"COMMAND GETKEYSANDFLAGS cl.throttle k 1 1 1": "*1 *2 $1 k ~3 +RW +access +update ",
	"COMMAND LIST FILTERBY PATTERN cl.th*":        "*1 $11 cl.throttle ",
}

var moduleAnswersBefore7 = map[string]string{
	"MODULE LIST":                         "%2 $4 name $10 redis-cell $3 ver :1 ",
	"COMMAND INFO Cl.Throttle":            "*1 *7 $11 cl.throttle :-1 ~2 +write +module :1 :1 :1 ~0 ",
	"INFO modules":                        moduleAnswers["INFO modules"],
	"COMMAND GETKEYS cl.throttle k 1 1 1": "*1 $1 k ",
}

var inRESP2 = strings.NewReplacer("%1 ", "*2 ", "%2 ", "*4 ", "%3 ", "*6 ", "%4 ", "*8 ", "~", "*")

// inBothProtocols runs test on each store, in RESP2 and RESP3. The embedded
// store has the shape of Redis 7.
func inBothProtocols(t *testing.T, test func(t *testing.T, w *harness.Wire, protocol string, before7 bool)) {
	t.Parallel()
	server, relayed := harness.StartPair(t)
	for store, p := range map[string]*harness.Sidecar{"redis": relayed, "embedded": harness.StartProxy(t, proxy.Config{})} {
		for _, protocol := range []string{"2", "3"} {
			t.Run(store+" in RESP"+protocol, func(t *testing.T) {
				w := harness.Dial(t, p.Address)
				w.Expect("HELLO "+protocol, "[server ...")
				test(t, w, protocol, p == relayed && !server.AtLeast(7, 0))
			})
		}
	}
}

func TestDetectionGetsTheModulesAnswers(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, w *harness.Wire, protocol string, before7 bool) {
		answers := moduleAnswers
		if before7 {
			answers = moduleAnswersBefore7
		}
		check := func(command, want string) {
			if protocol == "2" {
				want = inRESP2.Replace(want)
			}
			if frame, err := w.Frame(); strings.Count(strings.ReplaceAll(frame, "\r\n", " "), want) != 1 {
				t.Errorf("%s: got %.600q and %v, want %q in it once", command, frame, err, want)
			}
		}
		for command, want := range answers {
			w.Send(command)
			check(command, want)
			w.Expect("MULTI", "OK", command, "QUEUED", "ECHO last", "QUEUED")
			w.Send("EXEC")
			check(command+" in a transaction", want)
		}
		for command, like := range map[string]string{"HELLO " + protocol: "MODULE LIST", "INFO": "INFO modules", "INFO everything": "INFO modules"} {
			w.Send(command)
			check(command, answers[like])
		}
		w.Expect("INFO replication", "...role:master...", "COMMAND INFO nosuch cl.throttle get", "[nil [cl.throttle ...] [get 2 ...]]",
			"COMMAND GETKEYS cl.acquire a 1 1 id", "[a]", "COMMAND GETKEYS cl.limit a 1 1 AND b 1 1", "[a b]", "COMMAND GETKEYS cl.check domain a=b", "-ERR The command has no key arguments",
			"COMMAND GETKEYS del a b", "[a b]", "COMMAND GETKEYS get a b", "-ERR Invalid number of arguments...", "COMMAND GETKEYS nosuch a", "-ERR Invalid command...")
	})
}

func TestEveryListOfCommandsHasEachLimiterOnce(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, w *harness.Wire, _ string, before7 bool) {
		ask := func(command string) resp.Value {
			w.Send(command)
			return w.Value()
		}
		all := ask("COMMAND").Items
		w.Expect("COMMAND COUNT", strconv.Itoa(len(all)))
		if first, last := all[0], all[len(all)-1]; len(first.Items) != len(last.Items) {
			t.Errorf("%s has another shape than %s", harness.Show(last), harness.Show(first))
		}
		lists := []string{"COMMAND"}
		if !before7 {
			lists = append(lists, "COMMAND INFO", "COMMAND LIST", "COMMAND DOCS", "COMMAND LIST FILTERBY MODULE redis-cell")
		}
		for _, command := range lists {
			var names []string
			for _, item := range ask(command).Items {
				if len(item.Items) > 0 {
					item = item.Items[0]
				}
				if slices.Contains(limiterNames, item.Text) {
					names = append(names, item.Text)
				}
			}
			if !slices.Equal(names, limiterNames) {
				t.Errorf("%s has %v", command, names)
			}
		}
	})
}

func TestDetectionLeavesRefusalsAlone(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t)
	p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr})
	w := harness.Dial(t, p.Address)
	w.Expect("ACL SETUSER ann on >hers +multi +exec +echo", "OK", "ACL SETUSER bob on >his +@all -command", "OK", "AUTH ann hers", "OK",
		"MODULE LIST", "-NOPERM ...", "INFO", "-NOPERM ...", "COMMAND", "-NOPERM ...", "COMMAND COUNT", "-NOPERM ...",
		"COMMAND INFO cl.throttle", "-NOPERM ...", "COMMAND GETKEYS cl.throttle k 1 1 1", "-NOPERM ...", "ECHO after", "after")
	w.Expect("AUTH bob his", "OK", "MODULE LIST", "[...[name redis-cell ver 1...]]", "MULTI", "OK", "MODULE LIST", "QUEUED", "EXEC", "[[...[name redis-cell ver 1...]]]")
}
