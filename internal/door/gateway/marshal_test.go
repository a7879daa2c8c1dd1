package gateway

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cellproxy/cellproxy/internal/rules"
)

func TestMarshalWritesWhatProtojsonDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	names, unitNames := []string{"", "a", "\"é\\\n"}, []string{"", "second", "week"}
	for range 500 {
		response := &rls.RateLimitResponse{OverallCode: ok + rls.RateLimitResponse_Code(rng.IntN(2))}
		for range 1 + rng.IntN(3) {
			status := &descriptorStatus{Code: ok + rls.RateLimitResponse_Code(rng.IntN(2)), LimitRemaining: rng.Uint32N(3)}
			if rng.IntN(3) > 0 {
				status.CurrentLimit = limitOf(&rules.Rule{Name: names[rng.IntN(3)], Count: rng.Int64N(3), Unit: rules.Unit{Name: unitNames[rng.IntN(3)], Multiple: rng.Int64N(3)}})
				status.DurationUntilReset = &durationpb.Duration{Seconds: rng.Int64N(3)}
			}
			response.Statuses = append(response.Statuses, status)
		}
		for range rng.IntN(3) {
			response.ResponseHeadersToAdd = append(response.ResponseHeadersToAdd, header(retryAfter, rng.Int64N(3)))
		}
		got, err := marshal(response)
		var want bytes.Buffer
		if err != nil || json.Compact(&want, []byte(protojson.Format(response))) != nil || string(got) != want.String() {
			t.Fatalf("got %s, %v\nwant %s", got, err, &want)
		}
	}
}
