package gateway

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/cellproxy/cellproxy/internal/rules"
)

func TestWhatIsTooLargeOrMalformedIsRefused(t *testing.T) {
	f := start(t, Config{}, false, nil)
	huge, long := requestFor(strings.Repeat("x", 16<<20)), strings.Repeat("x", 2*maxHeaderBytes)
	for name, c := range map[string]struct {
		err  error
		want codes.Code
	}{
		"a huge message": {f.call(huge), codes.ResourceExhausted},
		"no domain":      {f.call(&rls.RateLimitRequest{}), codes.InvalidArgument},
		"no descriptors": {f.call(&rls.RateLimitRequest{Domain: "d"}), codes.InvalidArgument},
		"a large value":  {f.call(requestFor(long)), codes.OK},
	} {
		if status.Code(c.err) != c.want {
			t.Errorf("%s: %v", name, c.err)
		}
	}
	for body, want := range map[string]int{"{": 400, "": 400, `{"domain": "d", "<b>": 1}`: 400, strings.Repeat("[", 100_000): 400} {
		if code, header, text := f.post("/json", body); code != want || header.Get("Content-Type") != "application/problem+json" || strings.Contains(text, "<b>") {
			t.Errorf("%.30s: %d %.200s", body, code, text)
		}
	}
	if grpcs, jsons := f.refused("grpc"), f.refused("json"); grpcs != 3 || jsons != 4 {
		t.Errorf("%d refusals were counted over gRPC, and %d over /json", grpcs, jsons)
	}
	if _, logged := f.warnings.Load("refused a gateway's request"); !logged {
		t.Error("no refusal was logged")
	}
	if code, _, text := f.post("/auth/d", "", "X", long); code != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("a long header: %d %s", code, text)
	}
}

func (f *fixture) connect(addr, sent string) net.Conn {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, sent) // a failure shows in the read
	return conn
}

// untilClosed returns all that the server says before it closes the connection.
func untilClosed(t *testing.T, conn net.Conn) string {
	text, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection stayed open")
	}
	return string(text)
}

func TestSlowClientsAreCutOff(t *testing.T) {
	t.Parallel()
	f := start(t, Config{}, false, nil)
	silent := []net.Conn{f.connect(f.grpcAddr, ""), f.connect(f.httpAddr, ""), f.connect(f.httpAddr, "GET /auth/d HTTP/1.1\r\nHost: h\r\n")}
	noBody := f.connect(f.httpAddr, "POST /json HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\n{")
	noMessage, err := f.dial().NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, rls.RateLimitService_ShouldRateLimit_FullMethodName)
	if err != nil {
		t.Fatal(err)
	}
	noName, err := f.dial().NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, healthpb.Health_Watch_FullMethodName)
	if err != nil {
		t.Fatal(err)
	}
	watch := f.watch("")
	if err := f.call(requestFor("a")); err != nil {
		t.Errorf("they held up another client: %v", err)
	}
	for _, conn := range silent {
		untilClosed(t, conn)
	}
	if got := untilClosed(t, noBody); !strings.HasPrefix(got, "HTTP/1.1 408") {
		t.Errorf("a body that never came: %s", got)
	}
	if err := noMessage.RecvMsg(new(rls.RateLimitResponse)); status.Code(err) != codes.DeadlineExceeded {
		t.Errorf("a message that never came: %v", err)
	}
	if err := noName.RecvMsg(new(healthpb.HealthCheckResponse)); status.Code(err) != codes.Canceled {
		t.Errorf("a watch whose request never came: %v", err)
	}
	f.Leave()
	if next, err := watch.Recv(); next.GetStatus() != healthpb.HealthCheckResponse_NOT_SERVING {
		t.Errorf("a watch did not last: %v", err)
	}
}

// firstReset opens streams that send no message, each with an extra header, and
// returns the first that the server resets.
func (f *fixture) firstReset(streams uint32, extra string) *http2.RSTStreamFrame {
	conn := f.connect(f.grpcAddr, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	err := framer.WriteSettings()
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for i := uint32(0); i < streams && err == nil; i++ {
		block.Reset()
		for _, field := range [][2]string{
			{":method", "POST"}, {":scheme", "http"}, {":authority", "h"}, {":path", rls.RateLimitService_ShouldRateLimit_FullMethodName},
			{"content-type", "application/grpc"},
		} {
			_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}) // a buffer takes all
		}
		// HPACK repeats a field in one byte, so these fit in a frame.
		for range 100 {
			_ = encoder.WriteField(hpack.HeaderField{Name: "x", Value: extra})
		}
		err = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 2*i + 1, BlockFragment: block.Bytes(), EndHeaders: true})
	}
	for err == nil {
		var frame http2.Frame
		frame, err = framer.ReadFrame()
		if reset, ok := frame.(*http2.RSTStreamFrame); ok {
			return reset
		}
	}
	f.t.Fatal(err)
	return nil
}

func TestAStreamPastABoundIsReset(t *testing.T) {
	f := start(t, Config{Timeout: time.Minute}, false, nil)
	if reset := f.firstReset(maxStreams+1, ""); reset.StreamID != 2*maxStreams+1 || reset.ErrCode != http2.ErrCodeRefusedStream {
		t.Errorf("one stream too many: %v", reset)
	}
	if reset := f.firstReset(1, strings.Repeat("x", maxHeaderBytes/100)); reset.ErrCode != http2.ErrCodeFrameSize {
		t.Errorf("long headers: %v", reset)
	}
}

func TestACrowdedRequestIsRefusedBeforeItIsDecoded(t *testing.T) {
	shaped := func(descriptors, entries int) *rls.RateLimitRequest {
		d := &common.RateLimitDescriptor{
			Entries: slices.Repeat([]*common.RateLimitDescriptor_Entry{{Value: `\"{{{`}}, entries), HitsAddend: wrapperspb.UInt64(1), IsNegativeHits: true,
			Limit: &common.RateLimitDescriptor_RateLimitOverride{Unit: 1},
		}
		return &rls.RateLimitRequest{Domain: "d", Descriptors: slices.Repeat([]*common.RateLimitDescriptor{d}, descriptors)}
	}
	f := start(t, Config{}, false, nil)
	for _, c := range []struct {
		request         *rls.RateLimitRequest
		crowded, served bool
	}{{shaped(rules.MaxDescriptors, maxEntries), false, true}, {shaped(1, maxEntries+1), false, false}, {shaped(1, 20_000), true, false}, {shaped(5000, 0), true, false}} {
		message, _ := proto.Marshal(c.request)
		text, _ := protojson.Marshal(c.request)
		code, _, _ := f.post("/json", string(text))
		_, err := decodeProto(message)
		got := [4]bool{errors.Is(err, errCrowded), isCrowdedJSON(text), f.call(c.request) == nil, code == http.StatusOK}
		if got != [4]bool{!c.served, c.crowded, c.served, c.served} {
			t.Errorf("%d descriptors of %d entries: %v", len(c.request.Descriptors), len(c.request.Descriptors[0].Entries), got)
		}
	}
}

func TestAConnectionPastTheCapIsClosed(t *testing.T) {
	f := start(t, Config{MaxClients: 1}, false, nil)
	const request = "GET /healthcheck HTTP/1.1\r\nHost: h\r\n\r\n"
	first := f.connect(f.httpAddr, request)
	if _, err := first.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if got := untilClosed(t, f.connect(f.httpAddr, request)); !strings.HasPrefix(got, "HTTP/1.1 503 ") {
		t.Errorf("HTTP was answered with %q", got)
	}
	if got := untilClosed(t, f.connect(f.grpcAddr, "")); got != "" {
		t.Errorf("gRPC was served: %q", got)
	}
	_ = first.Close()
	for deadline := time.Now().Add(time.Minute); f.call(requestFor("a")) != nil; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the place was never given back")
		}
	}
}

// watch returns after the first status.
func (f *fixture) watch(name string) healthpb.Health_WatchClient {
	watch, err := healthpb.NewHealthClient(f.dial()).Watch(f.t.Context(), &healthpb.HealthCheckRequest{Service: name})
	if err != nil {
		f.t.Fatal(err)
	}
	first, err := watch.Recv()
	if unknown := first.GetStatus() == healthpb.HealthCheckResponse_SERVICE_UNKNOWN; err != nil || unknown == slices.Contains(healthNames, name) {
		f.t.Fatal(first, err)
	}
	return watch
}

func TestAWatchKeepsNothingOfAnUnknownName(t *testing.T) {
	liveBytes := func() int {
		runtime.GC()
		runtime.GC() // which empties gRPC's pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	f := start(t, Config{}, true, nil)
	const watches, nameBytes = 20, 1_000_000
	before := liveBytes()
	for i := range watches {
		f.watch(strings.Repeat("x", nameBytes+i))
	}
	if kept := liveBytes() - before; kept > watches*nameBytes/2 {
		t.Errorf("%d MB is kept", kept/1e6)
	}
}
