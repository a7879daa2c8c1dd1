package envoy

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/cellproxy/cellproxy/internal/rules"
)

const (
	configType = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"
	// maxUpdateBytes is what all rule files may hold together.
	maxUpdateBytes = 16 << 20
	// retryPause comes between connections, and between refusals of one update.
	retryPause = time.Second
	// Envoy Gateway hangs up on a client that pings more often than every five minutes.
	pingPeriod = 6 * time.Minute
)

// A ControlPlane is the rules.Source for an xDS server, which sends all the rules at each change.
type ControlPlane struct {
	addr    string
	node    *core.Node
	headers metadata.MD
	// secure reads the files anew, since the authority may be renewed too. It is nil without TLS.
	secure func() (*tls.Config, error)
	log    *slog.Logger

	mu       sync.Mutex // held while loading
	accepted rules.Input
}

func (p *ControlPlane) String() string { return "xDS from " + p.addr }

// Load gives the last update that was accepted. Before any, it says that the rules are awaited.
func (p *ControlPlane) Load(load func(rules.Input) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return load(p.accepted)
}

// Watch connects again whenever the server is lost, and logs each new cause once.
func (p *ControlPlane) Watch(ctx context.Context, load func(rules.Input) error) {
	for logged := codes.OK; ; {
		heard, err := p.follow(ctx, load)
		if code := status.Code(err); ctx.Err() == nil && (heard || code != logged) {
			logged = code
			p.log.Warn("no connection to the xDS server; any rules that it has sent stay in force", "addr", p.addr, "cause", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
}

// follow takes updates on one connection until that fails. heard says that one came.
func (p *ControlPlane) follow(ctx context.Context, load func(rules.Input) error) (heard bool, err error) {
	conn, err := p.dial()
	if err != nil {
		return false, err
	}
	defer func() { _ = conn.Close() }()
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(metadata.NewOutgoingContext(ctx, p.headers))
	if err != nil {
		return false, err
	}
	// The first request names no version. A server that has restarted counts from 1 again,
	// and would take the version that was last accepted for one of its own.
	request := &discovery.DiscoveryRequest{Node: p.node, TypeUrl: configType}
	for lastVersion := ""; ; heard = true {
		_ = stream.Send(request) // Recv has the cause of a failure
		update, err := stream.Recv()
		if err != nil {
			return heard, err
		}
		next := &discovery.DiscoveryRequest{Node: p.node, TypeUrl: configType, VersionInfo: request.VersionInfo, ResponseNonce: update.Nonce}
		if request.ErrorDetail != nil && update.VersionInfo == lastVersion {
			// go-control-plane's server answers a refusal at once with the same update.
			next.ErrorDetail = request.ErrorDetail
			time.Sleep(retryPause)
		} else if err := p.take(update, load); err != nil {
			next.ErrorDetail = status.New(codes.InvalidArgument, err.Error()).Proto()
		} else {
			next.VersionInfo = update.VersionInfo
		}
		request, lastVersion = next, update.VersionInfo
	}
}

func (p *ControlPlane) dial() (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if p.secure != nil {
		config, err := p.secure()
		if err != nil {
			return nil, fmt.Errorf("TLS for xDS: %w", err)
		}
		transport = credentials.NewTLS(config)
	}
	return grpc.NewClient(p.addr, grpc.WithTransportCredentials(transport),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingPeriod}), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxUpdateBytes)))
}

func (p *ControlPlane) take(update *discovery.DiscoveryResponse, load func(rules.Input) error) error {
	input := inputOf(update.Resources)
	p.mu.Lock()
	defer p.mu.Unlock()
	err := load(input)
	if err == nil {
		p.accepted = input
	}
	return err
}
