package gateway

import (
	"context"
	"crypto/tls"
	"errors"
	"strings"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/cellproxy/cellproxy/internal/rules"
)

// streamWorkers is how many goroutines are kept for calls. A new one would first have to grow its stack.
const streamWorkers = 256

// maxReceivedBytes is where gRPC itself answers with an error, which Envoy takes for permission.
// So it is past what a visitor can bring about: every descriptor filled with all its headers.
const maxReceivedBytes = rules.MaxDescriptors * maxHeaderBytes

func (s *Server) newGRPC() *grpc.Server {
	options := []grpc.ServerOption{
		grpc.InTapHandle(s.openStream), grpc.NumStreamWorkers(streamWorkers), grpc.WaitForHandlers(true),
		grpc.MaxRecvMsgSize(maxReceivedBytes), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxConcurrentStreams(maxStreams),
		grpc.ConnectionTimeout(patience),
		// A window of fixed size spares the pings with which gRPC would measure one.
		grpc.StaticConnWindowSize(maxMessageBytes), grpc.StaticStreamWindowSize(64 << 10),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, MaxConnectionAge: s.MaxConnectionAge, MaxConnectionAgeGrace: s.MaxConnectionAgeGrace,
		}),
		// gRPC's default would drop an Envoy that pings more than once in five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	if s.GRPCTLS != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(s.GRPCTLS)))
	}
	server := grpc.NewServer(options...)
	s.health = health.NewServer()
	// The generated handler would decode the message itself: see decode.go.
	service := rls.RateLimitService_ServiceDesc
	handler := func(_ any, _ context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		return s.serveGRPC(receive)
	}
	service.Methods = []grpc.MethodDesc{{MethodName: "ShouldRateLimit", Handler: handler}}
	server.RegisterService(&service, nil)
	healthpb.RegisterHealthServer(server, healthService{s.health, s.closing})
	return server
}

// openStream sees a call's headers, before any of its message is read.
func (s *Server) openStream(ctx context.Context, info *tap.Info) (context.Context, error) {
	// A prober has no token, and learns nothing that it should not.
	if !strings.HasPrefix(info.FullMethodName, "/grpc.health.v1.Health/") {
		from, _ := peer.FromContext(ctx)
		var state *tls.ConnectionState
		if secure, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			state = &secure.State
		}
		if err := s.admit(from.Addr.String(), state, bearer(info.Header["authorization"])); err != nil {
			return ctx, status.Error(codes.Unauthenticated, err.Error())
		}
	}
	if info.FullMethodName == healthpb.Health_Watch_FullMethodName {
		return awaitWatchRequest(ctx), nil
	}
	// This ends a call whose message never comes. The end of the stream cancels it.
	ctx, cancel := context.WithTimeout(ctx, patience+s.Timeout)
	_ = cancel
	return ctx, nil
}

func (s *Server) serveGRPC(receive func(any) error) (*rls.RateLimitResponse, error) {
	// To a message with no fields, all are unknown, and it keeps their bytes.
	var raw emptypb.Empty
	if err := receive(&raw); err != nil {
		// gRPC has answered already. This only counts the refusal.
		_, _ = s.shouldRateLimit(grpcDoor, nil, BadRequest(status.Convert(err).Message()))
		return nil, err
	}
	since := time.Now()
	request, err := decodeProto(raw.ProtoReflect().GetUnknown())
	response, err := s.shouldRateLimit(grpcDoor, request, err)
	if s.Observer != nil {
		s.Observer.ServedGRPC(time.Since(since))
	}
	if err != nil {
		return nil, status.Error(codeFor(err), err.Error())
	}
	return response, nil
}

func codeFor(err error) codes.Code {
	if _, bad := errors.AsType[BadRequest](err); bad {
		return codes.InvalidArgument
	}
	return codes.Unavailable
}
