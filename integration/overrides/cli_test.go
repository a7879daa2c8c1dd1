package overrides

import (
	"encoding/csv"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/proxy"
)

// A shell runs subcommands against one proxy.
type shell struct {
	t *testing.T
	*harness.Wire
}

func newShell(t *testing.T) shell {
	t.Parallel()
	return shell{t, harness.Dial(t, harness.StartProxy(t, withRules(t, proxy.Config{})).Address)}
}

func (s shell) run(wantStatus int, want string, args ...string) string {
	s.t.Helper()
	status, output := harness.RunToEnd(s.t, []string{"CELLPROXY_LISTEN=" + s.RemoteAddr().String(), "CELLPROXY_WAIT=30s"}, args...)
	if status != wantStatus || !harness.Matches(strings.Join(strings.Fields(output), " "), want) {
		s.t.Fatalf("%q exits with %d, and prints:\n%s", args, status, output)
	}
	return output
}

func TestTheSubcommands(t *testing.T) {
	s := newShell(t)
	s.Expect("CL.CHECK d account=1 COST 13 FORCE", "[1 ...]", "CL.CHECK d account=2 COST 9", "[0 ...]")
	for _, step := range []struct {
		status        int
		command, want string
	}{
		{0, "explain d account=1", "... LIMITED 0 of 10 (13 used) ..."},
		{0, "usage d --over 80%", "FULL USED LIMIT RESET RULE DESCRIPTOR 130% 13 10 ... account:quota account=1 90% 9 10 ... account:quota account=2"},
		{0, "usage d --over 100 --csv", "descriptor,rule,limit,used,remaining,reset_ms account=1,account:quota,10,13,0,..."},
		{0, "usage site --json", "[]"},
		{1, "override d account=1 --count 20", `... set the limit to "rate" or "quota"`},
		{1, "override d account=1 --limit quota --count=", "... COUNT needs a value ..."},
		{1, "override d user=a UNLIMITED", "... is no name=value: ..."},
		{0, "override d account=1 --limit quota --count 20 --for 7d --note deal", "... ok 7 of 20 ... account:quota is overridden until 2...Z: deal"},
		{0, "explain d account=1 --json", `[ { "index": 0, "rule": "account:rate", ... "limit": 20, "used": 13, ... "kind": "override", "note": "deal", "until": "2...Z" } ]`},
		{2, "ban d user=a", "... --for=D..."},
		{0, "ban site ip=198.51.100.0/24 --for 1h", "... (ban) BANNED ... ip=198.51.100.0/24 is banned until ..."},
		{0, "lift site ip=198.51.100.7", "There was no override or ban with just those entries. ip=198.51.100.0/24 is banned until ..."},
		{0, "overrides d", "KIND DESCRIPTOR LIMIT COUNT UNTIL NOTE override account=1 quota 20 2...Z deal"},
		{0, "lift d account=1 --limit quota", "Lifted 1."},
		{0, "overrides d", "The domain has no overrides or bans."},
	} {
		s.run(step.status, step.want, strings.Fields(step.command)...)
	}
}

func TestNotesAndValuesStayText(t *testing.T) {
	s := newShell(t)
	const hostile = "\x1b[2J\u009b\u202e\r\n\t\"x\""
	notes := []string{hostile, "=1+1", " +1", "-1", "@SUM(1)", "a;=1+1", `a,"=1`}
	for i, note := range notes {
		user := "user=" + strconv.Itoa(i) + note
		if s.Do("CL.OVERRIDE", "d", user, "COUNT", "5", "NOTE", note) != "OK" || harness.IsError(s.Do("CL.CHECK", "d", user)) {
			t.Fatalf("%q is refused", note)
		}
	}
	s.Expect("CL.BAN d -1+1=\xff FOR 1h", "OK")
	printed := map[string]string{"ban": s.run(0, "...", "ban", "d", "user="+hostile, "--for", "1h", "--note", hostile)}
	printed["explain"] = s.run(0, "...", "explain", "d", "user=0"+hostile, "--json")
	for _, command := range []string{"overrides d", "overrides d --json", "overrides d --csv", "usage d", "usage d --json", "usage d --csv"} {
		printed[command] = s.run(0, "...", strings.Fields(command)...)
	}
	for command, output := range printed {
		if strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }) {
			t.Errorf("%s prints a hidden character: %q", command, output)
		}
	}

	var listed []struct{ Kind, Note string }
	must(t, json.Unmarshal([]byte(printed["overrides d --json"]), &listed))
	for i, note := range notes {
		if got := listed[2+i].Note; got != note { // after the two bans
			t.Errorf("JSON has the note %q as %q", note, got)
		}
	}
	text := printed["overrides d --csv"] + printed["usage d --csv"]
	reader := csv.NewReader(strings.NewReader(text))
	reader.FieldsPerRecord = -1
	rows, err := reader.ReadAll()
	if must(t, err); len(rows) != 2*len(notes)+4 { // with the bans and the headings
		t.Fatalf("the CSV has %d rows", len(rows))
	}
	// A spreadsheet may divide cells at semicolons instead.
	for _, cell := range slices.Concat(append(rows, strings.Split(text, ";"))...) {
		if strings.IndexAny(strings.TrimSpace(cell), "=+-@") == 0 {
			t.Errorf("the cell %q is a formula", cell)
		}
	}
}
