package grpclimit

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/cellproxy/cellproxy/internal/door/httpgate"
)

// This file translates a call for the middleware, and its answer back.

func requestOf(ctx context.Context, method string) *http.Request {
	// grpc-go also serves a method that was sent without its leading slash.
	path := "/" + strings.TrimPrefix(method, "/")
	r := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: path}, Pattern: path,
		Proto: "HTTP/2.0", ProtoMajor: 2, Header: http.Header{}, Body: http.NoBody,
	}
	r.RequestURI = r.URL.RequestURI()
	incoming, _ := metadata.FromIncomingContext(ctx)
	for name, values := range incoming {
		if name == ":authority" && len(values) > 0 {
			r.Host = values[0]
		} else {
			r.Header[http.CanonicalHeaderKey(name)] = values
		}
	}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		r.RemoteAddr = p.Addr.String()
		ctx = context.WithValue(ctx, http.LocalAddrContextKey, p.LocalAddr) // for IPOptions.TrustUnix
	}
	return r.WithContext(httpgate.WithBodyElsewhere(ctx))
}

// httpStatuses are those of google.rpc.Code, but for the codes that are 500.
var httpStatuses = map[codes.Code]int{
	codes.OK:                 http.StatusOK,
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.FailedPrecondition: http.StatusBadRequest,
	codes.OutOfRange:         http.StatusBadRequest,
	codes.Unauthenticated:    http.StatusUnauthorized,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.NotFound:           http.StatusNotFound,
	codes.AlreadyExists:      http.StatusConflict,
	codes.Aborted:            http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.Canceled:           499,
	codes.Unimplemented:      http.StatusNotImplemented,
	codes.Unavailable:        http.StatusServiceUnavailable,
	codes.DeadlineExceeded:   http.StatusGatewayTimeout,
}

func httpStatusOf(err error) int {
	return cmp.Or(httpStatuses[status.Code(err)], http.StatusInternalServerError)
}

// A response is an http.ResponseWriter that drops the body.
type response struct {
	header http.Header
	status int
}

func (w *response) Header() http.Header         { return w.header }
func (w *response) WriteHeader(status int)      { w.status = status }
func (w *response) Write(p []byte) (int, error) { return len(p), nil }

func (w *response) trailer() metadata.MD {
	trailer := metadata.MD{}
	for name, values := range w.header {
		if !strings.HasPrefix(name, "Content-") { // those describe the body
			trailer.Append(name, values...)
		}
	}
	return trailer
}

// refusal is the status of a call that the middleware did not let through.
func (w *response) refusal() error {
	switch w.status {
	case http.StatusServiceUnavailable:
		return status.Error(codes.Unavailable, "the rate limit could not be checked")
	case http.StatusInternalServerError:
		return status.Error(codes.Internal, "the rate limit for this call is misconfigured")
	}
	seconds, err := strconv.ParseInt(w.header.Get("Retry-After"), 10, 64)
	if err != nil {
		return status.Error(codes.ResourceExhausted, "the rate limit does not allow this call")
	}
	denial := status.Newf(codes.ResourceExhausted, "the rate limit is used up: try again in %d s", seconds)
	if detailed, err := denial.WithDetails(&errdetails.RetryInfo{RetryDelay: &durationpb.Duration{Seconds: seconds}}); err == nil {
		denial = detailed
	}
	return denial.Err()
}
