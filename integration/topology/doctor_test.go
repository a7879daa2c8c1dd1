package topology

import (
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/standin"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
)

// expectDoctor checks the exit status, and that the output has want and no secret.
func expectDoctor(t *testing.T, status int, want, url string, flags ...string) {
	t.Helper()
	cmd := harness.Command(t, append([]string{"doctor", "--upstream", url, "--wait", harness.Patience.String()}, flags...)...)
	out, _ := cmd.CombinedOutput()
	text := string(out)
	if cmd.ProcessState.ExitCode() != status || !strings.Contains(text, want) || strings.Contains(text, "s3cret") || strings.Contains(text, "\x1b") {
		t.Errorf("want status %d and %q, got %v:\n%s", status, want, cmd.ProcessState, text)
	}
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
	admin, url := harness.Dial(t, server.Addr), "redis://app:s3cret@"+server.Addr
	for _, tt := range []struct {
		rules  string
		status int
		want   string
	}{
		{"~*", 0, "warn  eviction"},
		{"~* -time", 0, "Grant +time"},
		{"~* -evalsha", 0, "Grant +evalsha."},
		{"~* -rpush -pexpire", 0, "Grant +rpush +pexpire."},
		{"~* -zadd", 0, "Grant +zadd."},
		{"~* -mget -psetex", 1, "Grant +mget +psetex."},
		{"~* -eval", 1, "Grant +eval"},
		{"~other:*", 1, "--key-prefix"},
		{"~limit:*", 0, "Limiting will work."},
		{"off", 1, "FAIL  sign-in"},
	} {
		admin.Expect("ACL SETUSER app reset on >s3cret +@all "+tt.rules, "OK")
		expectDoctor(t, tt.status, tt.want, url, "--key-prefix", "limit:")
	}
	admin.Send("KEYS *")
	for _, key := range admin.Value().Items {
		if admin.Do("TTL", key.Text) == "-1" || !strings.HasPrefix(key.Text, "limit:cellproxy:doctor:") {
			t.Errorf("%s is left", key.Text)
		}
	}
	echo := standin.Start(t, server.Addr, standin.Answer(resp.Error("ERR \x1b[2J s3cret"), "auth"))
	expectDoctor(t, 1, "FAIL  sign-in", "redis://:s3cret@"+echo.Addr)
	server.Freeze(t)
	expectDoctor(t, 1, "FAIL  connection", server.Addr, "--wait", "100ms")
}
