// Package grpclimit limits the calls that a gRPC server serves.
//
// A gRPC call is an HTTP request, so the interceptors are made from a middleware: that
// of package httplimit for a limiter, or that of package rules for a rule file. All its
// options apply. It sees a POST from the peer to a path such as /shop.Orders/Create,
// with the call's context, its authority as the host, and its metadata as the headers.
//
// A denied call fails with ResourceExhausted, and has a RetryInfo in its details
// unless no wait would help. One that got no decision fails with Unavailable, or with
// Internal if its limit is misconfigured. The middleware's headers are sent as trailers.
package grpclimit

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Unary returns an interceptor that puts limit in front of each unary call. limit is
// from httplimit or rules. It is not a way to run other middleware: it has returned
// before the call is served, and changes to its request are lost.
func Unary(limit func(http.Handler) http.Handler) grpc.UnaryServerInterceptor {
	check := newCheck(limit)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		trailer, err := check(ctx, info.FullMethod)
		_ = grpc.SetTrailer(ctx, trailer) // fails only where no client would get it
		if err != nil {
			return nil, err
		}
		return handler(ctx, req)
	}
}

// Stream is Unary for streams. A stream is charged once, when it opens, and its
// messages are not.
func Stream(limit func(http.Handler) http.Handler) grpc.StreamServerInterceptor {
	check := newCheck(limit)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		trailer, err := check(stream.Context(), info.FullMethod)
		stream.SetTrailer(trailer)
		if err != nil {
			return err
		}
		return handler(server, stream)
	}
}

// A check returns a call's trailers, and its status if it is not to be served. They
// are not sent as headers, since a client retries no call whose headers it has got.
type check func(ctx context.Context, method string) (metadata.MD, error)

func newCheck(limit func(http.Handler) http.Handler) check {
	if limit == nil {
		panic("grpclimit: the middleware is nil: make one with package httplimit or rules")
	}
	return func(ctx context.Context, method string) (metadata.MD, error) {
		served, w := false, &response{header: http.Header{}}
		limit(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served = true })).ServeHTTP(w, requestOf(ctx, method))
		switch {
		case ctx.Err() != nil:
			// The client chooses its deadline. Under FailOpen, a short one would be a way past the limit.
			return nil, status.FromContextError(ctx.Err()).Err()
		case served:
			return w.trailer(), nil
		}
		return w.trailer(), w.refusal()
	}
}
