//go:build envoyservice

package gateways

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

// A dealer makes random rules and requests. It leaves out only what
// docs/reference/envoy.md lists as a difference.
type dealer struct {
	*rand.Rand
	names int
	// allDeny leaves out shadow limits and quotas.
	allDeny bool
}

func (d *dealer) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

func (d *dealer) maybe(oneIn int, text string) string {
	if d.IntN(oneIn) == 0 {
		return text
	}
	return ""
}

func (d *dealer) descriptors(depth int) string {
	var list []string
	for _, key := range []string{"a", "b"} {
		for _, value := range []string{"x*", "", "x", "*z", "y"} {
			if d.IntN(2+depth) > 0 {
				continue
			}
			text := "key: " + key
			if value != "" {
				text += ", value: '" + value + "'"
			}
			if strings.Contains(value, "*") {
				text += d.maybe(2, ", share_threshold: true")
			}
			if d.IntN(5) > 0 {
				text += d.limit()
			}
			if depth < 2 && d.IntN(2) == 0 {
				text += ", descriptors: " + d.descriptors(depth+1)
			}
			list = append(list, "{"+text+"}")
		}
	}
	return "[" + strings.Join(list, ", ") + "]"
}

func (d *dealer) limit() string {
	d.names++
	limit := fmt.Sprintf("unit: %s, requests_per_unit: %d", d.pick("day", "WEEK", "month", "year"), 1+d.IntN(12))
	if d.IntN(8) == 0 {
		limit = "unlimited: true"
	}
	limit += d.maybe(2, fmt.Sprintf(", name: n%d", d.names)) + d.maybe(3, fmt.Sprintf(", replaces: [{name: n%d}]", d.IntN(d.names)))
	// Nested mappings have the same keys, or the service would keep one rule's in another's for good.
	metadata := fmt.Sprintf(", metadata: {%s: {p: %d}, list: [1, two]}", d.pick("m", "n"), d.names)
	modes := d.maybe(6, ", shadow_mode: true") + d.maybe(3, ", quota_mode: true")
	if d.allDeny {
		modes = ""
	}
	return ", rate_limit: {" + limit + "}" + modes + d.maybe(3, metadata)
}

// overrideUnits leaves DAY out on a day that begins a longer window. The service then gives the two one counter.
func overrideUnits() []string {
	if day := time.Now().Unix() / 86400; day%7 == 0 || day%30 == 0 || day%365 == 0 {
		return []string{"YEAR"}
	}
	return []string{"DAY", "YEAR"}
}

func (d *dealer) descriptor(singleHits bool) string {
	var words []string
	for range []int{1, 1, 1, 2, 2, 3}[d.IntN(6)] {
		words = append(words, d.pick("a", "a", "b", "b", "c")+"="+d.pick("x", "y", "xz", "xy", "z", "w", ""))
	}
	if !singleHits {
		words = append(words, d.maybe(4, "hits:"+strconv.Itoa(d.IntN(5))), d.maybe(10, fmt.Sprintf("limit:%d/%s", 1+d.IntN(20), d.pick(overrideUnits()...))))
	}
	return strings.Join(words, " ")
}

// request has no two descriptors that could come to one counter.
func (d *dealer) request(t *testing.T, singleHits bool) *rls.RateLimitRequest {
	var descriptors, shapes []string
	for range 1 + d.IntN(4) {
		descriptor := d.descriptor(singleHits)
		if shape := strings.Join(regexp.MustCompile(`\w=`).FindAllString(descriptor, -1), ""); !slices.Contains(shapes, shape) {
			descriptors, shapes = append(descriptors, descriptor), append(shapes, shape)
		}
	}
	request := harness.LimitRequest(t, d.pick("d", "d", "d", "d", "d", "d", "d", "d", "d", "unknown"), strings.Join(descriptors, " AND "))
	if !singleHits {
		request.HitsAddend = uint32(d.IntN(3))
	}
	if d.IntN(100) == 0 {
		request.Descriptors = nil
	}
	return request
}

// alike compares answers that were given up to some seconds apart.
func alike(ours, theirs *rls.RateLimitResponse, apart int64) bool {
	near := func(a, b int64) bool { return max(a-b, b-a) <= apart }
	if n := len(ours.ResponseHeadersToAdd) - 1; n >= 0 && ours.ResponseHeadersToAdd[n].Key == "Retry-After" {
		ours.ResponseHeadersToAdd = ours.ResponseHeadersToAdd[:n]
	}
	for i := range min(len(ours.Statuses), len(theirs.Statuses)) {
		if a, b := ours.Statuses[i].DurationUntilReset, theirs.Statuses[i].DurationUntilReset; a != nil && b != nil && near(a.Seconds, b.Seconds) {
			a.Seconds = b.Seconds
		}
	}
	if len(ours.ResponseHeadersToAdd) == 3 && len(theirs.ResponseHeadersToAdd) == 3 {
		a, _ := strconv.ParseInt(ours.ResponseHeadersToAdd[2].Value, 10, 64)
		b, _ := strconv.ParseInt(theirs.ResponseHeadersToAdd[2].Value, 10, 64)
		if near(a, b) {
			ours.ResponseHeadersToAdd[2].Value = theirs.ResponseHeadersToAdd[2].Value
		}
	}
	// Protobuf's text form of an override has spaces that vary from build to build.
	for _, response := range []*rls.RateLimitResponse{ours, theirs} {
		for _, d := range response.DynamicMetadata.GetFields()["descriptors"].GetListValue().GetValues() {
			if limit := d.GetStructValue().Fields["limit"]; limit != nil {
				_ = limit.UnmarshalJSON([]byte(strconv.Quote(strings.Join(strings.Fields(limit.GetStringValue()), " "))))
			}
		}
	}
	return proto.Equal(ours, theirs)
}

// hitSeries returns the series of hits that are above 0, sorted.
func hitSeries(t *testing.T, s *serviceProcess) (series []string) {
	for line := range strings.Lines(harness.Fetch(t, http.MethodGet, "http://"+s.prometheus+"/metrics", "").Body) {
		if strings.HasPrefix(line, "ratelimit_service_rate_limit_") && strings.Contains(line, "key1=") && !strings.HasSuffix(line, " 0\n") {
			series = append(series, strings.Replace(line, `,key2=""`, "", 1)) // to Prometheus, an empty label is none
		}
	}
	slices.Sort(series)
	return series
}

func sortedLines(text string) []string { return slices.Sorted(strings.Lines(text)) }

// ENVOY_RATELIMIT is the path of envoyproxy/ratelimit's binary.
func TestEnvoyCommandAgreesWithTheRealService(t *testing.T) {
	path := os.Getenv("ENVOY_RATELIMIT")
	if path == "" {
		t.Fatal("set ENVOY_RATELIMIT to the path of envoyproxy/ratelimit's binary")
	}
	if left := time.Until(time.Now().Truncate(24 * time.Hour).Add(24 * time.Hour)); left < 5*time.Minute {
		time.Sleep(left) // a window would end between the two answers
	}
	server := testredis.Start(t)
	for seed := range uint64(24) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			stops := seed%6 == 2
			d := &dealer{Rand: rand.New(rand.NewPCG(seed, 16)), allDeny: stops}
			rules := "domain: d\ndescriptors: " + d.descriptors(0) + "\n"
			root, singleHits := runtimeFolder(t, rules), seed%3 == 0
			variables := []string{
				"REDIS_URL=" + server.Addr, "LOG_LEVEL=error", "STATS_FLUSH_INTERVAL=50ms", fmt.Sprintf("CACHE_KEY_PREFIX=%d:", seed),
				fmt.Sprint("LIMIT_RESPONSE_HEADERS_ENABLED=", seed%4 != 0), fmt.Sprint("RESPONSE_DYNAMIC_METADATA=", seed%5 != 0),
				fmt.Sprint("SHADOW_MODE=", seed%8 == 7), fmt.Sprint("QUOTA_MODE=", seed%6 == 5), fmt.Sprint("STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT=", stops),
			}
			ours, theirs := startService(t, harness.Command(t, "envoy"), root, variables...), startService(t, exec.Command(path), root, variables...)
			doors := [][2]harness.Service{{harness.OverGRPC(t, ours.grpc), harness.OverGRPC(t, theirs.grpc)}, {harness.OverJSON(t, ours.http), harness.OverJSON(t, theirs.http)}}
			denied := 0
			for i := range 600 {
				request, door, began := d.request(t, singleHits), doors[i%2], time.Now()
				got, gotErr := door[0].Call(request)
				want, wantErr := door[1].Call(request)
				if (gotErr == nil) != (wantErr == nil) || gotErr == nil && !alike(got, want, 1+int64(time.Since(began).Seconds())) {
					t.Fatalf("%s\nrequest %d: %v\n got %v %v\nwant %v %v", rules, i, prototext.MarshalOptions{}.Format(request), got, gotErr, want, wantErr)
				}
				if gotErr != nil && i%2 == 1 && gotErr.Error()[:3] != wantErr.Error()[:3] {
					t.Fatalf("got %v, want %v", gotErr, wantErr)
				}
				if gotErr == nil && strings.Contains(harness.Brief(got), "OVER") {
					denied++
				}
			}
			t.Logf("%d of 600 requests had a status over its limit", denied)

			rlconfig := func(s *serviceProcess) []string {
				return sortedLines(harness.Fetch(t, http.MethodGet, "http://"+s.debug+"/rlconfig", "").Body)
			}
			// Under QUOTA_MODE, ours shows every rule as the quota that it is.
			if got, want := rlconfig(ours), rlconfig(theirs); seed%6 != 5 && !slices.Equal(got, want) {
				t.Errorf("/rlconfig\n got %s\nwant %s", got, want)
			}
			if singleHits {
				time.Sleep(500 * time.Millisecond) // the service flushes its counters on a timer
				if got, want := hitSeries(t, ours), hitSeries(t, theirs); !slices.Equal(got, want) {
					t.Errorf("metrics\n got %s\nwant %s", got, want)
				}
			}
		})
	}
}
