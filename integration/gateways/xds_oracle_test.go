//go:build envoyservice

package gateways

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// protoDescriptors is descriptors in protobuf's text form, which has fewer fields than a file.
func (d *dealer) protoDescriptors(depth int) (text string) {
	for _, key := range []string{"a", "b"} {
		for _, value := range []string{"x*", "", "x", "y"} {
			if d.IntN(2+depth) > 0 {
				continue
			}
			d.names++
			limit := fmt.Sprintf("unit: %s requests_per_unit: %d", d.pick("DAY", "WEEK", "MONTH", "YEAR"), 1+d.IntN(12))
			if d.IntN(8) == 0 {
				limit = "unlimited: true"
			}
			limit += fmt.Sprintf(` name: "n%d"`, d.names) + d.maybe(3, fmt.Sprintf(` replaces {name: "n%d"}`, d.IntN(d.names)))
			text += fmt.Sprintf("descriptors {key: %q value: %q rate_limit {%s}", key, value, limit) + d.maybe(6, " shadow_mode: true") + d.maybe(3, " quota_mode: true")
			text += d.maybe(3, fmt.Sprintf(` metadata {fields {key: "m" value {number_value: %d}} fields {key: "n" value {string_value: "1"}}}`, d.names))
			if depth < 2 && d.IntN(2) == 0 {
				text += " " + d.protoDescriptors(depth+1)
			}
			text += "} "
		}
	}
	return text
}

func TestXDSUpdatesAgreeWithTheRealService(t *testing.T) {
	plane := newControlPlane(t)
	plane.start()
	variables := []string{"RESPONSE_DYNAMIC_METADATA=true", "STATS_FLUSH_INTERVAL=50ms", "LOG_LEVEL=error"}
	both := []*serviceProcess{plane.follow(namedRatelimit(t), variables...), plane.follow(exec.Command(os.Getenv("ENVOY_RATELIMIT")), variables...)}
	ours, theirs := harness.OverGRPC(t, both[0].grpc), harness.OverGRPC(t, both[1].grpc)
	for seed := range uint64(12) {
		// Each update has a domain of its own, since only cellproxy carries a count over a change of unit.
		d, domain := &dealer{Rand: rand.New(rand.NewPCG(seed, 29))}, fmt.Sprint("d", seed)
		rules := fmt.Sprintf("name: %q domain: %[1]q descriptors {key: %[1]q rate_limit {unit: DAY}} %s", domain, d.protoDescriptors(0))
		plane.publish(fmt.Sprint(seed), rules, routeConfig("5"))
		for _, s := range both {
			s.awaitRule(t, domain+"."+domain+":")
		}
		if got, want := sortedLines(both[0].rlconfig(t)), sortedLines(both[1].rlconfig(t)); !slices.Equal(got, want) {
			t.Fatalf("/rlconfig\n got %s\nwant %s", got, want)
		}
		for i := range 200 {
			request, began := d.request(t, true), time.Now()
			request.Domain = domain
			if i == 0 {
				request = harness.LimitRequest(t, "d", longRoute+"="+longRoute+" rule-0-match-0=ada")
			}
			got, gotErr := ours.Call(request)
			want, wantErr := theirs.Call(request)
			if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !alike(got, want, 1+int64(time.Since(began).Seconds())) {
				t.Fatalf("%s\nrequest %d: %v\n got %v %v\nwant %v %v", rules, i, request, got, gotErr, want, wantErr)
			}
		}
	}
	time.Sleep(500 * time.Millisecond) // the service flushes its counters on a timer
	got, want := hitSeries(t, both[0]), hitSeries(t, both[1])
	if !slices.Equal(got, want) || !strings.Contains(fmt.Sprint(got), longRoute) {
		t.Errorf("metrics\n got %s\nwant %s", got, want)
	}
}
