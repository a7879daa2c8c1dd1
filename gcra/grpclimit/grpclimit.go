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
//
// A rule's cost sees a call's status as the nearest HTTP status, such as 401 for Unauthenticated.
// It sees no messages or metadata, so give any other amount with rules.Spend.
package grpclimit

import (
	"context"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Unary returns an interceptor that puts limit around each unary call. limit is from
// httplimit or rules. The call's handler gets its request's context, and no other change to it.
func Unary(limit func(http.Handler) http.Handler) grpc.UnaryServerInterceptor {
	requireMiddleware(limit)
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (reply any, err error) {
		setTrailer := func(trailer metadata.MD) { _ = grpc.SetTrailer(ctx, trailer) } // fails only where no client would get it
		err = intercept(ctx, limit, info.FullMethod, setTrailer, func(ctx context.Context) (err error) {
			reply, err = handler(ctx, req)
			return err
		})
		return reply, err
	}
}

// Stream is Unary for streams. A stream is charged when it opens, and its messages
// are not. It holds any permit until it ends.
func Stream(limit func(http.Handler) http.Handler) grpc.StreamServerInterceptor {
	requireMiddleware(limit)
	return func(server any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		return intercept(stream.Context(), limit, info.FullMethod, stream.SetTrailer, func(ctx context.Context) error {
			return handler(server, streamIn{stream, ctx})
		})
	}
}

// streamIn is a stream in another context.
type streamIn struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamIn) Context() context.Context { return s.ctx }

func requireMiddleware(limit func(http.Handler) http.Handler) {
	if limit == nil {
		panic("grpclimit: the middleware is nil: make one with package httplimit or rules")
	}
}

// intercept serves a call if limit lets it through, and returns its status. The middleware's
// headers go in the trailer, since a client retries no call whose headers it has got.
func intercept(ctx context.Context, limit func(http.Handler) http.Handler, method string, setTrailer func(metadata.MD), serve func(context.Context) error) (err error) {
	served, answer := false, &response{header: http.Header{}}
	limit(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// The client chooses its deadline. Under FailOpen, a short one would be a way past the limit.
		if served = ctx.Err() == nil; served {
			setTrailer(answer.trailer())
			err = serve(r.Context())
			w.WriteHeader(httpStatusOf(err))
		}
	})).ServeHTTP(answer, requestOf(ctx, method))
	switch {
	case served:
		return err
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	}
	setTrailer(answer.trailer())
	return answer.refusal()
}
