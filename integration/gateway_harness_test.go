package integration

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cellproxy/cellproxy/proxy"
)

func saveFile(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// withGateways opens both doors, on some rules.
func withGateways(t testing.TB, rules string, config proxy.Config) proxy.Config {
	config.Rules, config.GRPC, config.HTTP = saveFile(t, filepath.Join(t.TempDir(), "rules.yaml"), rules), "127.0.0.1:0", "127.0.0.1:0"
	return config
}

// limitRequest reads "a=1 b=2 AND c=3". Among a descriptor's entries, "hits:N" is its
// own hits_addend, "refund" makes that negative, and "limit:N/UNIT" or "limit:N/UNIT*MULTIPLIER" is an override.
func limitRequest(t testing.TB, domain, text string) *rls.RateLimitRequest {
	request := &rls.RateLimitRequest{Domain: domain}
	for part := range strings.SplitSeq(text, " AND ") {
		d := new(common.RateLimitDescriptor)
		for word := range strings.FieldsSeq(part) {
			var n uint64
			var unit string
			if key, value, ok := strings.Cut(word, "="); ok {
				d.Entries = append(d.Entries, &common.RateLimitDescriptor_Entry{Key: key, Value: value})
			} else if _, err := fmt.Sscanf(word, "hits:%d", &n); err == nil {
				d.HitsAddend = wrapperspb.UInt64(n)
			} else if _, err := fmt.Sscanf(word, "limit:%d/%s", &n, &unit); err == nil {
				d.Limit = new(common.RateLimitDescriptor_RateLimitOverride)
				unit, multiplier, _ := strings.Cut(unit, "*")
				text := fmt.Appendf(nil, `{"requestsPerUnit": %d, "unit": %q, "unitMultiplier": %s}`, n, unit, cmp.Or(multiplier, "null"))
				if err := protojson.Unmarshal(text, d.Limit); err != nil {
					t.Fatal(err)
				}
			} else {
				d.IsNegativeHits = word == "refund"
			}
		}
		request.Descriptors = append(request.Descriptors, d)
	}
	return request
}

// brief writes a response as "OVER: OK 1/2 YEAR, OVER 0/1 YEAR, OK -".
func brief(response *rls.RateLimitResponse) string {
	code := func(c rls.RateLimitResponse_Code) string { return strings.TrimSuffix(c.String(), "_LIMIT") }
	var statuses []string
	for _, s := range response.Statuses {
		text := fmt.Sprintf("%s %d/%d %s", code(s.Code), s.LimitRemaining, s.CurrentLimit.GetRequestsPerUnit(), s.CurrentLimit.GetUnit())
		if multiplier := s.CurrentLimit.GetUnitMultiplier(); multiplier != nil {
			text += fmt.Sprint("*", multiplier.Value)
		}
		if s.CurrentLimit == nil {
			text = strings.Replace(fmt.Sprintf("%s %d", code(s.Code), s.LimitRemaining), " 0", " -", 1)
		}
		statuses = append(statuses, text)
	}
	return code(response.OverallCode) + ": " + strings.Join(statuses, ", ")
}

// A service is a client of Envoy's rate limit service, by one of its doors.
type service struct {
	t    testing.TB
	call func(*rls.RateLimitRequest) (*rls.RateLimitResponse, error)
}

func dialGRPC(t testing.TB, addr string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(addr, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func overGRPC(t testing.TB, addr string, options ...grpc.DialOption) service {
	client := rls.NewRateLimitServiceClient(dialGRPC(t, addr, options...))
	return service{t, func(request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		response, err := client.ShouldRateLimit(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("%s: %s", status.Code(err), status.Convert(err).Message())
		}
		return response, nil
	}}
}

func overJSON(t testing.TB, addr string) service {
	return service{t, func(request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
		got := fetch(t, http.MethodPost, "http://"+addr+"/json", protojson.Format(request))
		response := new(rls.RateLimitResponse)
		if protojson.Unmarshal([]byte(got.body), response) != nil {
			return nil, fmt.Errorf("%d: %s", got.status, got.body)
		}
		if want := map[rls.RateLimitResponse_Code]int{rls.RateLimitResponse_OK: 200, rls.RateLimitResponse_OVER_LIMIT: 429}[response.OverallCode]; got.status != want {
			t.Errorf("%s came with the status %d", response.OverallCode, got.status)
		}
		return response, nil
	}}
}

// ask returns the brief of the response in domain d, or "-" and the error.
func (s service) ask(text string) string {
	response, err := s.call(limitRequest(s.t, "d", text))
	if err != nil {
		return "-" + err.Error()
	}
	return brief(response)
}

// expect takes requests and what ask should give in turn, as matches compares them.
func (s service) expect(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := s.ask(pairs[i]); !matches(got, pairs[i+1]) {
			s.t.Fatalf("request %d, %.200s\n got %.500s\nwant %s", i/2+1, pairs[i], got, pairs[i+1])
		}
	}
}

type fetched struct {
	status int
	header http.Header
	body   string
}

// fetch makes an HTTP request. headers are names and values in turn. A request that fails has the status 0.
func fetch(t testing.TB, method, url, body string, headers ...string) fetched {
	t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	transport := &http.Transport{ResponseHeaderTimeout: patience}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fetched{body: err.Error()}
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return fetched{response.StatusCode, response.Header, string(text)}
}

// limit writes a response as "200 4/5": its status, and what remains of the limit.
func (f fetched) limit() string {
	return fmt.Sprintf("%d %s/%s", f.status, f.header.Get("X-RateLimit-Remaining"), f.header.Get("X-RateLimit-Limit"))
}
