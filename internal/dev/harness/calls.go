package harness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// ThrottlingScript is an application's own script that calls CL.THROTTLE.
const ThrottlingScript = "return redis.call('CL.THROTTLE', KEYS[1] .. ':derived', 4, 1, ARGV[1])"

// HourlyThrottle is a call on a limit of 10 that regains nothing during a test.
func HourlyThrottle(key string) string { return "CL.THROTTLE " + key + " 9 1 3600" }

// HourlyLeft is the reply to a HourlyThrottle that is allowed.
func HourlyLeft(remaining int) string { return fmt.Sprintf("[0 10 %d -1 ...]", remaining) }

const OneRule = "domain: api\ndescriptors:\n  - key: user\n    rate_limit: {unit: hour, requests_per_unit: 5}\n"

// Deliveries are the ways to send commands. Each takes commands and their replies in turn.
var Deliveries = map[string]func(w *Wire, pairs ...string){
	"alone": func(w *Wire, pairs ...string) {
		for pair := range slices.Chunk(pairs, 2) {
			w.Expect(pair...)
		}
	},
	"pipelined": (*Wire).Expect,
	"among other commands": func(w *Wire, pairs ...string) {
		var mixed []string
		for pair := range slices.Chunk(pairs, 2) {
			mixed = append(mixed, "PING", "PONG", pair[0], pair[1])
		}
		w.Expect(mixed...)
	},
	"in MULTI": func(w *Wire, pairs ...string) {
		w.Expect("MULTI", "OK")
		for pair := range slices.Chunk(pairs, 2) {
			w.Expect(pair[0], "QUEUED")
		}
		w.Send("EXEC")
		replies := w.Value()
		if len(replies.Items) != len(pairs)/2 {
			w.T.Fatalf("EXEC of %d commands: %s", len(pairs)/2, Show(replies))
		}
		for i, reply := range replies.Items {
			if !Matches(Show(reply), pairs[2*i+1]) {
				w.T.Fatalf("%s\n got %s\nwant %s", pairs[2*i], Show(reply), pairs[2*i+1])
			}
		}
	},
}

const (
	UnavailableReply = "-Cell error: Store error: Redis is unavailable: ..."
	// Replies to "CL.THROTTLE key 0 1 3600".
	HourlyAllowed = "[0 1 0 -1 3600]"
	HourlyDenied  = "[1 1 0 3... 3...]"
)

// HourlyCall is a call on a limit of 1 that regains nothing during a test.
func HourlyCall(key string) string { return "CL.THROTTLE " + key + " 0 1 3600" }

// DialInPlace returns a client whose next limiter call cannot take a lane,
// because CLIENT CACHING waits for it.
func DialInPlace(t *testing.T, p *Sidecar) *Wire {
	t.Helper()
	w := Dial(t, p.Address)
	w.Expect("HELLO 3", "...", "CLIENT TRACKING ON OPTIN", "OK", "CLIENT CACHING YES", "OK")
	return w
}

// TwoLimitRules give each user two requests, and each tenant a hundred.
func TwoLimitRules(tenantsOption, bothsOption string) string {
	return fmt.Sprintf(`
domain: d
sources:
  user: header X-User
  tenant: header X-Tenant
descriptors:
  - key: user
    rate_limit: {unit: year, requests_per_unit: 2, algorithm: gcra%[2]s}
  - key: tenant
    rate_limit: {unit: year, requests_per_unit: 100, algorithm: gcra%[1]s%[2]s}
`, tenantsOption, bothsOption)
}

// TakesALane checks that a throttle is allowed, and that it did not go in place.
func TakesALane(t *testing.T, p *Sidecar, w *Wire) {
	t.Helper()
	before := p.Metric("cellproxy_batch_size_sum")
	w.Expect("CL.THROTTLE lane 999 1 3600", "[0 1000 ...]")
	Eventually(t, "a lane counts the call", func() bool { return p.Metric("cellproxy_batch_size_sum") > before })
}

func AwaitBlocked(t *testing.T, admin *Wire, clients string) {
	t.Helper()
	Eventually(t, clients+" clients are blocked", func() bool { return strings.Contains(admin.Do("INFO", "clients"), "\nblocked_clients:"+clients+"\r") })
}

const CellError = "-Cell error: Store error: "
