package gateway

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory"
)

// A gateway lets a request through on any error, so these check that visitors cannot cause one.

// callRaw sends a message that protobuf might refuse to write.
func (f *fixture) callRaw(message []byte) (*rls.RateLimitResponse, error) {
	request, response := new(emptypb.Empty), new(rls.RateLimitResponse)
	request.ProtoReflect().SetUnknown(message)
	return response, f.dial().Invoke(f.t.Context(), rls.RateLimitService_ShouldRateLimit_FullMethodName, request, response)
}

func encoded(request *rls.RateLimitRequest) []byte {
	message, _ := proto.Marshal(request) // fails only for text that is not UTF-8
	return message
}

func TestValuesAreBytes(t *testing.T) {
	f := start(t, Config{Service: Service{DynamicMetadata: true}}, false, nil)
	for i, c := range []struct {
		value string
		hits  uint32
		want  rls.RateLimitResponse_Code
	}{{"caf\xe9", 100, ok}, {"caf\xe9", 1, overLimit}, {"caf\xe8", 100, ok}} {
		request := requestFor("cafe")
		request.HitsAddend = c.hits
		response, err := f.callRaw(bytes.Replace(encoded(request), []byte("cafe"), []byte(c.value), 1))
		if err != nil || response.OverallCode != c.want {
			t.Errorf("request %d: %v, %v", i+1, response, err)
		}
	}
	if _, header, _ := f.post("/auth/d", "", "Authorization", "caf\xe9"); header.Get("X-RateLimit-Remaining") != "0" {
		t.Errorf("/auth has another counter for those bytes: %v", header)
	}
}

func TestJSONTakesTextThatIsNotUnicode(t *testing.T) {
	for written, want := range map[string]string{
		"caf\xe9":                      "caf\uFFFD",
		`caf\udce9`:                    "caf\uFFFD",
		`\uD83D\uD83D\uDE00\\ud83d.`:   "\uFFFD\U0001F600\\ud83d.",
		`\\\ud83d` + "\xff" + `\u00e9`: "\\\uFFFD\uFFFDé",
	} {
		request, err := decodeJSON([]byte(`{"domain": "d", "descriptors": [{"entries": [{"key": "k", "value": "` + written + `"}]}]}`))
		if err != nil || !proto.Equal(request, requestFor(want)) {
			t.Errorf("%q: got %v, %v", written, request, err)
		}
	}
}

func TestWhatVisitorsCanCauseIsADenial(t *testing.T) {
	failing := func(err error) engine.Store {
		return engine.StoreFunc(func(r *engine.Request) { r.Fail(engine.Redis, err) })
	}
	large, trial := requestFor(strings.Repeat("x", maxMessageBytes)), requestFor("a")
	trial.Descriptors[0].Entries[0].Key = "trial"
	for name, c := range map[string]struct {
		config  Config
		request *rls.RateLimitRequest
		denied  bool
	}{
		"a large request":           {Config{}, large, true},
		"overload":                  {Config{Engine: failing(fmt.Errorf("a lane: %w", engine.ErrOverloaded))}, requestFor("a"), true},
		"a full store":              {Config{Engine: memory.New(0)}, requestFor("a"), true},
		"an outage":                 {Config{Engine: failing(engine.ErrOutage)}, requestFor("a"), false},
		"only a shadow limit":       {Config{Engine: memory.New(0)}, trial, false},
		"the service's shadow mode": {Config{Engine: memory.New(0), Service: Service{Shadow: true}}, requestFor("a"), false},
	} {
		t.Run(name, func(t *testing.T) {
			f := start(t, c.config, false, nil)
			response, err := f.callRaw(encoded(c.request))
			code, header, text := f.post("/json", protojson.Format(c.request))
			if !c.denied {
				if status.Code(err) != codes.Unavailable || code != http.StatusServiceUnavailable {
					t.Errorf("got %v, %v, and from /json %d %s", response, err, code, text)
				}
				return
			}
			if response.OverallCode != overLimit || code != http.StatusTooManyRequests {
				t.Errorf("got %v, %v, and from /json %d %s", response, err, code, text)
			}
			if waitHelps := c.request != large; waitHelps != (header.Get(retryAfter) == "1") {
				t.Errorf("Retry-After is %q", header.Get(retryAfter))
			}
		})
	}
}

func TestAVisitorCannotChooseTheRoute(t *testing.T) {
	f := start(t, Config{}, false, nil)
	const request = "GET http://h/healthcheck HTTP/1.0\r\n"
	if got := untilClosed(t, f.connect(f.httpAddr, request+"X-Forwarded-Uri: a:http://h/healthcheck\r\n\r\n")); !strings.HasPrefix(got, "HTTP/1.0 400") || f.refused("auth") != 1 {
		t.Errorf("a gateway's question got %q", got)
	}
	if got := untilClosed(t, f.connect(f.httpAddr, request+"\r\n")); !strings.HasPrefix(got, "HTTP/1.0 200") {
		t.Errorf("a prober got %q", got)
	}
}

func TestDecodeProtoAgreesWithProtobuf(t *testing.T) {
	request := requestFor("value")
	request.HitsAddend = 7
	request.Descriptors = append(request.Descriptors, &common.RateLimitDescriptor{
		Entries: []*common.RateLimitDescriptor_Entry{{Key: "a", Value: "b"}, {Key: "c"}}, HitsAddend: wrapperspb.UInt64(3), IsNegativeHits: true,
		Limit: &common.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 2, Unit: 1, UnitMultiplier: wrapperspb.UInt32(30)},
	})
	rng := rand.New(rand.NewPCG(1, 2))
	read := 0
	for i := range 20_000 {
		message := encoded(request)
		for range i % 3 {
			message[rng.IntN(len(message))] = byte(rng.IntN(40))
		}
		want := new(rls.RateLimitRequest)
		wantErr := proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(message, want)
		got, err := decodeProto(message)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Fatalf("%x: got %v, %v, want %v, %v", message, got, err, want, wantErr)
		}
		if err == nil && !proto.Equal(got, request) {
			read++
		}
	}
	if read == 0 {
		t.Error("no variant was read")
	}
}
