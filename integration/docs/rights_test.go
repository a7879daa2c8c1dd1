package docs

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

var (
	rightsRow     = regexp.MustCompile("(?m)^\\| (.+) \\| (`[A-Z]+`.*) \\|$")
	rightsCommand = regexp.MustCompile("`([A-Z]+)`")
)

// documentedRights returns the commands in each row of the table of permissions, by the row's first cell.
func documentedRights(t *testing.T) map[string][]string {
	_, table, _ := strings.Cut(readDocs(t)["docs/reference/limiters.md"].prose, "## Redis permissions")
	rights := map[string][]string{}
	for _, row := range rightsRow.FindAllStringSubmatch(table, -1) {
		for _, m := range rightsCommand.FindAllStringSubmatch(row[2], -1) {
			rights[row[1]] = append(rights[row[1]], strings.ToLower(m[1]))
		}
	}
	return rights
}

// limitCalls takes a limit from new to overdrawn and back, by the server's clock and across windows.
func limitCalls(algorithm string, refunds bool) (calls []string) {
	for i := range 20 {
		calls = append(calls, fmt.Sprintf("CL.LIMIT live%d %d 1d USING %s", i, 101+i, algorithm))
	}
	options := []string{"AT 0", "AT 0", "AT 1", "AT 2", "STRICT AT 3", "FORCE AT 4", "FORCE AT 5", "FORCE AT 6", "FORCE AT 7", "PEEK AT 8",
		"FORCE AT 50000000", "AT 500000000"}
	if refunds {
		options = append(options, "COST -1 AT 500000000", "COST -99 AT 500000000")
	}
	for _, o := range options {
		calls = append(calls, fmt.Sprintf("CL.LIMIT past 3 1d USING %s %s", algorithm, o))
	}
	return calls
}

// Some scripts find another way when a command is refused. So it is not enough that the
// calls succeed: Redis must have refused nothing, and must have seen all that the row lists.
func TestDocsListTheRightsThatEachLimiterUses(t *testing.T) {
	t.Parallel()
	const windows, refund = "`fixed`, `sliding`, `calendar`", "A refund to `gcra` or `log`"
	// The rates differ because a batch avoids INCRBY for a debt that ends near a millisecond's edge.
	var throttles, buckets []string
	for i := range 20 {
		throttles = append(throttles, fmt.Sprintf("CL.THROTTLE k%d 99 %d 86400", i, 101+i))
		buckets = append(buckets, fmt.Sprintf("RL.REDUCE k %d 60 AT %d", 2+i, 9000*i))
	}
	tests := map[string]struct{ rows, calls []string }{
		"throttle":     {[]string{"`gcra`", refund}, append(throttles, "CL.THROTTLE k 99 1 3600", "CL.THROTTLE k 99 1 3600 0", "CL.THROTTLE k 99 1 3600 -99")},
		"gcra":         {[]string{"`gcra`"}, limitCalls("gcra", false)},
		"gcra refunds": {[]string{"`gcra`", refund}, limitCalls("gcra", true)},
		"fixed":        {[]string{windows}, limitCalls("fixed", true)},
		"sliding":      {[]string{windows}, limitCalls("sliding", true)},
		"calendar":     {[]string{windows}, limitCalls("calendar", true)},
		"counters":     {[]string{"`counters`"}, limitCalls("counters", true)},
		"log":          {[]string{"`log`"}, limitCalls("log", false)},
		"log refunds":  {[]string{"`log`", refund}, limitCalls("log", true)},
		"permits": {[]string{"`CL.ACQUIRE`, `CL.RELEASE`"}, []string{
			"CL.ACQUIRE k 2 1h a", "CL.ACQUIRE k 2 2h b", "CL.ACQUIRE k 2 1h a", "CL.ACQUIRE k 2 1h c", "CL.RELEASE k b", "CL.RELEASE k a"}},
		"RL": {[]string{"`RL.*`"}, append(buckets, "RL.GET k 2 60", "RL.SESSIONIZE k 2 60")},
	}
	documented, tested := documentedRights(t), map[string]bool{}
	for name, test := range tests {
		var rights []string
		for _, row := range append(test.rows, "Every limiter") {
			rights, tested[row] = append(rights, documented[row]...), true
		}
		t.Run(name, func(t *testing.T) { usesExactly(t, rights, test.calls) })
	}
	for row := range documented {
		if !tested[row] {
			t.Errorf("no calls try the row %q", row)
		}
	}
}

// usesExactly makes the calls as a user who has only those rights: alone, in two pipelines
// (on new keys and then on live ones), two at a time, with each twice, and in transactions.
func usesExactly(t *testing.T, rights, calls []string) {
	server, p := harness.StartPair(t)
	admin, w := harness.Dial(t, server.Addr), harness.Dial(t, p.Address)
	admin.Expect("ACL SETUSER app on >hers ~* +multi +exec +"+strings.Join(rights, " +"), "OK")
	w.Expect("AUTH app hers", "OK")

	var transactions [][]string
	for _, call := range calls {
		transactions = append(transactions, []string{"MULTI", call, "EXEC"})
	}
	alone, inPairs := slices.Collect(slices.Chunk(calls, 1)), slices.Collect(slices.Chunk(calls, 2))
	for _, pipelines := range [][][]string{alone, {calls, calls}, inPairs, {slices.Concat(calls[:3], calls[:3])}, transactions} {
		admin.Expect("FLUSHALL", "OK")
		for _, commands := range pipelines {
			replies, err := w.Try(commands...)
			if err != nil {
				t.Fatal(err)
			}
			for i, reply := range replies {
				if harness.IsError(strings.TrimLeft(reply, "[")) {
					t.Fatalf("%s: %s", commands[i], reply)
				}
			}
		}
	}

	admin.Send("ACL LOG 128")
	for _, entry := range admin.Value().Items {
		// The refusals outside scripts are of the proxy's optional PING and CLIENT SETNAME.
		if refusal := harness.Show(entry); !strings.Contains(refusal, "context toplevel") {
			t.Errorf("with %v, Redis refused %.80s", rights, refusal)
		}
	}
	used := admin.Do("INFO", "commandstats")
	for _, right := range rights {
		if !strings.Contains(used, "cmdstat_"+right+":") {
			t.Errorf("nothing used %s", right)
		}
	}
}
