package security

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

const (
	admitted  = "[0 1000 ...]"
	forbidden = "-NOPERM ..."
)

// throttlesGet checks the reply to a throttle on key by every route that gives one.
func throttlesGet(w *harness.Wire, key, want string) {
	w.T.Helper()
	command := "CL.THROTTLE " + key + " 999 1 3600"
	w.Expect(command, want)
	w.Expect("ECHO first", "...", command, want)
}

func TestALaneGivesNoRightThatRedisWouldRefuse(t *testing.T) {
	t.Parallel()
	// Each starts with ann signed in, and with warm lanes for her and for the default user.
	tests := map[string]func(t *testing.T, p *harness.Sidecar, ann, admin *harness.Wire){
		"key patterns": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			throttlesGet(ann, "other", forbidden)
			ann.Expect("CL.THROTTLE lane 999 1 3600", admitted, "CL.THROTTLE other 999 1 3600", forbidden, "CL.THROTTLE lane 999 1 3600", admitted)
			admin.Expect("EXISTS other", "0")
		},
		"a pattern is taken away": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann resetkeys ~other", "OK")
			throttlesGet(ann, "lane", forbidden)
			throttlesGet(ann, "other", admitted)
		},
		"scripting is taken away": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann -@scripting", "OK")
			throttlesGet(ann, "lane", forbidden)
		},
		"writing is taken away": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann -@write", "OK", "DEL lane", "1")
			throttlesGet(ann, "lane", "-...")
			admin.Expect("EXISTS lane", "0")
		},
		"the user is deleted": func(t *testing.T, p *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL DELUSER ann", "1", "DEL lane", "1")
			ann.Send("CL.THROTTLE lane 999 1 3600")
			if frame, _ := ann.Frame(); frame != "" && (frame[0] != '-' || !ann.Closed()) {
				t.Errorf("ann is still served: %q", frame)
			}
			admin.Expect("EXISTS lane", "0")
			harness.Dial(t, p.Address).Expect("AUTH ann hers", "-WRONGPASS ...")
		},
		"the password is changed": func(t *testing.T, p *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann resetpass >new", "OK", "ACL SETUSER default >secret", "OK")
			late := harness.Dial(t, p.Address)
			late.Expect("AUTH ann hers", "-WRONGPASS ...", "HELLO 3 AUTH ann hers", "-WRONGPASS ...")
			throttlesGet(late, "lane", "-NOAUTH ...")
			// From 7.2 on, Redis leaves out a refusal behind another reply.
			late.Expect("HELLO 0", "-NOPROTO ...", "AUTH ann hers", "-WRONGPASS ...", "HELLO 2", "-NOAUTH ...")
			admin.Expect("ACL SETUSER default resetkeys", "OK", "AUTH ann hers", "-WRONGPASS ...", "PING", "PONG")
			throttlesGet(admin, "lane", forbidden)
			admin.Expect("MULTI", "OK", "AUTH ann hers", "QUEUED", "PING", "QUEUED", "EXEC", "[-WRONGPASS ... PONG]")
			throttlesGet(admin, "lane", forbidden)
			// Redis lets a connection stay, even once its lane cannot sign in again.
			for line := range strings.Lines(admin.Do("CLIENT", "LIST")) {
				if strings.Contains(line, "name=cellproxy-lane") {
					admin.Expect("CLIENT KILL ID "+strings.TrimPrefix(strings.Fields(line)[0], "id="), "1")
				}
			}
			throttlesGet(ann, "lane", admitted)
			throttlesGet(ann, "other", forbidden)
		},
		"the user is switched off": func(t *testing.T, p *harness.Sidecar, _, admin *harness.Wire) {
			admin.Expect("ACL SETUSER ann off", "OK", "ACL SETUSER default resetkeys", "OK")
			late := harness.Dial(t, p.Address)
			late.Expect("AUTH ann hers", "-WRONGPASS ...")
			throttlesGet(late, "lane", forbidden)
		},
		"a password is set": func(t *testing.T, p *harness.Sidecar, _, admin *harness.Wire) {
			admin.Expect("CONFIG SET requirepass secret", "OK")
			late := harness.Dial(t, p.Address)
			throttlesGet(late, "lane", "-NOAUTH ...")
			late.Expect("CL.THROTTLE lane", "-NOAUTH ...", "AUTH secret", "OK")
			harness.TakesALane(t, p, late)
		},
		"a failed AUTH keeps the user": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			admin.Expect("ACL SETUSER default >secret", "OK")
			ann.Expect("AUTH default wrong", "-WRONGPASS ...", "HELLO 2 AUTH default wrong", "-WRONGPASS ...", "AUTH default secret more", "-ERR ...")
			throttlesGet(ann, "other", forbidden)
		},
		"AUTH in a transaction acts at EXEC": func(_ *testing.T, _ *harness.Sidecar, ann, admin *harness.Wire) {
			ann.Expect("MULTI", "OK", "AUTH default any", "QUEUED", "DISCARD", "OK")
			throttlesGet(ann, "other", forbidden)
			admin.Expect("MULTI", "OK", "AUTH ann hers", "QUEUED", "EXEC", "[OK]")
			throttlesGet(admin, "other", forbidden)
		},
		"a muted AUTH": func(_ *testing.T, _ *harness.Sidecar, _, admin *harness.Wire) {
			admin.Send("CLIENT REPLY SKIP", "AUTH ann hers")
			throttlesGet(admin, "other", forbidden)
		},
		"a HELLO that fails after its AUTH": func(_ *testing.T, _ *harness.Sidecar, _, admin *harness.Wire) {
			admin.Expect("HELLO 2 AUTH ann hers nonsense", "-ERR ...")
			throttlesGet(admin, "other", map[string]string{"ann": forbidden, "default": admitted}[admin.Do("ACL", "WHOAMI")])
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			_, p := harness.StartPair(t)
			ann, admin := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
			admin.Expect("ACL SETUSER ann on >hers +@all ~lane", "OK")
			ann.Expect("AUTH ann hers", "OK")
			harness.TakesALane(t, p, ann)
			harness.TakesALane(t, p, admin)
			test(t, p, ann, admin)
		})
	}
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/guides/redis-cell.md")
	if err != nil {
		t.Fatal(err)
	}
	rule := regexp.MustCompile(`(?m)^ *ACL SETUSER app .*$`).FindString(string(page))
	for name, less := range map[string]string{"as it is": "", "without TIME": " -time"} {
		t.Run(name, func(t *testing.T) {
			_, p := harness.StartPair(t)
			w, admin := harness.Dial(t, p.Address), harness.Dial(t, p.Address)
			admin.Expect("ACL SETUSER app on >secret ~limit:*", "OK", rule+less, "OK")
			w.Expect("AUTH app secret", "OK")
			for _, step := range [][2]string{{"0", "[0 5 5 -1 0]"}, {"1", "[0 5 4 -1 3600]"}, {"1", "[0 5 3 -1 ...]"}, {"9", "[1 5 3 -1 ...]"}, {"-9", "[0 5 5 -1 0]"}} {
				w.Expect("CL.THROTTLE limit:lane 4 1 3600 "+step[0], step[1])
				w.Expect("AUTH app secret", "OK", "CL.THROTTLE limit:in-place 4 1 3600 "+step[0], step[1])
				w.Expect("EVAL return(redis.call('cl.throttle',KEYS[1],4,1,3600,ARGV[1])) 1 limit:lua "+step[0], step[1])
			}
			w.Expect("CL.THROTTLE limit:lane 4", harness.CellError+"Usage: ...")
			if warnings := strings.Count(p.Logs.String(), "TIME"); warnings != len(strings.Fields(less)) {
				t.Errorf("%d warnings about TIME", warnings)
			}
		})
	}
}
