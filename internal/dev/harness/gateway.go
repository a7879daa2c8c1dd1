package harness

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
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

// WithGateways opens both doors, on some rules.
func WithGateways(t testing.TB, rules string, config proxy.Config) proxy.Config {
	config.Rules, config.GRPC, config.HTTP = SaveFile(t, filepath.Join(t.TempDir(), "rules.yaml"), rules), "127.0.0.1:0", "127.0.0.1:0"
	return config
}

// LimitRequest reads "a=1 b=2 AND c=3". Among a descriptor's entries, "hits:N" is its
// own hits_addend, "refund" makes that negative, and "limit:N/UNIT" or "limit:N/UNIT*MULTIPLIER" is an override.
func LimitRequest(t testing.TB, domain, text string) *rls.RateLimitRequest {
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

// Brief writes a response as "OVER: OK 1/2 YEAR, OVER 0/1 YEAR, OK -".
func Brief(response *rls.RateLimitResponse) string {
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

// A Service is a client of Envoy's rate limit service, by one of its doors.
type Service struct {
	t    testing.TB
	Call func(*rls.RateLimitRequest) (*rls.RateLimitResponse, error)
}

func DialGRPC(t testing.TB, addr string, options ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(addr, append([]grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}, options...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func OverGRPC(t testing.TB, addr string, options ...grpc.DialOption) Service {
	client := rls.NewRateLimitServiceClient(DialGRPC(t, addr, options...))
	return Service{t, func(request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
		ctx, cancel := context.WithTimeout(context.Background(), Patience)
		defer cancel()
		response, err := client.ShouldRateLimit(ctx, request)
		if err != nil {
			return nil, fmt.Errorf("%s: %s", status.Code(err), status.Convert(err).Message())
		}
		return response, nil
	}}
}

func OverJSON(t testing.TB, addr string) Service {
	return Service{t, func(request *rls.RateLimitRequest) (*rls.RateLimitResponse, error) {
		got := Fetch(t, http.MethodPost, "http://"+addr+"/json", protojson.Format(request))
		response := new(rls.RateLimitResponse)
		if protojson.Unmarshal([]byte(got.Body), response) != nil {
			return nil, fmt.Errorf("%d: %s", got.Status, got.Body)
		}
		if want := map[rls.RateLimitResponse_Code]int{rls.RateLimitResponse_OK: 200, rls.RateLimitResponse_OVER_LIMIT: 429}[response.OverallCode]; got.Status != want {
			t.Errorf("%s came with the status %d", response.OverallCode, got.Status)
		}
		return response, nil
	}}
}

// Ask returns the Brief of the response in domain d, or "-" and the error.
func (s Service) Ask(text string) string {
	response, err := s.Call(LimitRequest(s.t, "d", text))
	if err != nil {
		return "-" + err.Error()
	}
	return Brief(response)
}

// Expect takes requests and what Ask should give in turn, as Matches compares them.
func (s Service) Expect(pairs ...string) {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := s.Ask(pairs[i]); !Matches(got, pairs[i+1]) {
			s.t.Fatalf("request %d, %.200s\n got %.500s\nwant %s", i/2+1, pairs[i], got, pairs[i+1])
		}
	}
}

type Fetched struct {
	Status int
	Header http.Header
	Body   string
}

// Fetch makes an HTTP request. headers are names and values in turn. A request that fails has the status 0.
func Fetch(t testing.TB, method, url, body string, headers ...string) Fetched {
	t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	transport := &http.Transport{ResponseHeaderTimeout: Patience}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Fetched{Body: err.Error()}
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body) // a short body fails the caller's check
	return Fetched{response.StatusCode, response.Header, string(text)}
}

// Limit writes a response as "200 4/5": its status, and what remains of the limit.
func (f Fetched) Limit() string {
	return fmt.Sprintf("%d %s/%s", f.Status, f.Header.Get("X-RateLimit-Remaining"), f.Header.Get("X-RateLimit-Limit"))
}

func OnBothServiceDoors(t *testing.T, p *Sidecar, test func(t *testing.T, s Service)) {
	for name, open := range map[string]func(*testing.T) Service{
		"grpc": func(t *testing.T) Service { return OverGRPC(t, p.GRPCAddr().String()) },
		"json": func(t *testing.T) Service { return OverJSON(t, p.HTTPAddr().String()) },
	} {
		t.Run(name, func(t *testing.T) {
			Dial(t, p.Address).Expect("FLUSHALL", "OK")
			test(t, open(t))
		})
	}
}
