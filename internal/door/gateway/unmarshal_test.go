package gateway

import (
	"math/rand/v2"
	"testing"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

func TestUnmarshalPlainReadsOnlyWhatProtojsonReadsAlike(t *testing.T) {
	const usual = ` {"descriptors": [{"entries": [{"key":"a","value":"b c"}, {"key":"d"}]}, {"entries":[{"value":"","key":"e"}]}],` + "\r\n\t" + `"domain": "d"} `
	pieces := []string{"", "", " ", ",", ":", `"`, "{", "}", "[", "]", `\`, "\x00", "\xff", "é", "null", `"key":"x",`, `"domain":"x",`, `"hitsAddend":2,`}
	rng := rand.New(rand.NewPCG(1, 2))
	read := 0
	for i := range 20_000 {
		body := usual
		for range i % 3 {
			at := rng.IntN(len(body))
			body = body[:at] + pieces[rng.IntN(len(pieces))] + body[min(len(body), at+rng.IntN(3)):]
		}
		got, want := unmarshalPlain([]byte(body)), new(rls.RateLimitRequest)
		if got == nil && body != usual {
			continue
		}
		if err := protojson.Unmarshal([]byte(body), want); err != nil || !proto.Equal(got, want) {
			t.Fatalf("%q: got %v, want %v, %v", body, got, want, err)
		}
		if body != usual {
			read++
		}
	}
	if read == 0 {
		t.Error("no variant was read")
	}
}
