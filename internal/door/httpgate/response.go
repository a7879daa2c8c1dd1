package httpgate

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/cellproxy/cellproxy/internal/door/httpreply"
)

// A Watcher is shown a response as its handler writes it.
type Watcher interface {
	// Begin is called once, just before the headers are sent. A connection that is taken over has the status 101.
	Begin(status int, h http.Header)
	// Wrote is called for each piece of the body, with the error from sending it.
	Wrote(p []byte, err error)
}

// Serve runs a handler, and leaves the response with one value of each header that describes
// a limit, even if the handler adds its own. watcher may be nil.
func Serve(next http.Handler, w http.ResponseWriter, r *http.Request, watcher Watcher) {
	res := &response{ResponseWriter: w, watcher: watcher}
	next.ServeHTTP(res, r)
	res.begin(http.StatusOK)
}

// A response has the optional methods of net/http's writers. Where the writer inside lacks one, it fails as
// http.ResponseController does. To hide those, as httpsnoop can, would double the time of BenchmarkMiddleware.
type response struct {
	http.ResponseWriter
	watcher Watcher
	begun   bool
	// interim has the limit's headers as they were at a 1xx response. httputil.ReverseProxy clears them after one.
	interim http.Header
}

func (res *response) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		res.begin(status)
	} else if res.interim == nil {
		res.interim = httpreply.LimitHeaders(res.Header())
	}
	res.ResponseWriter.WriteHeader(status)
}

func (res *response) Write(p []byte) (int, error) {
	res.begin(http.StatusOK)
	n, err := res.ResponseWriter.Write(p)
	if res.watcher != nil {
		res.watcher.Wrote(p, err)
	}
	return n, err
}

func (res *response) ReadFrom(body io.Reader) (int64, error) {
	if res.watcher != nil {
		return io.Copy(struct{ io.Writer }{res}, body)
	}
	res.begin(http.StatusOK)
	return io.Copy(res.ResponseWriter, body) // which may use sendfile
}

func (res *response) Flush() { _ = res.FlushError() }

func (res *response) FlushError() error {
	res.begin(http.StatusOK)
	return http.NewResponseController(res.ResponseWriter).Flush()
}

func (res *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(res.ResponseWriter).Hijack()
	if err == nil {
		res.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}

func (res *response) Push(target string, options *http.PushOptions) error {
	if pusher, ok := res.ResponseWriter.(http.Pusher); ok {
		return pusher.Push(target, options)
	}
	return http.ErrNotSupported
}

func (res *response) CloseNotify() <-chan bool {
	if notifier, ok := res.ResponseWriter.(http.CloseNotifier); ok { //nolint:staticcheck // some frameworks insist on it
		return notifier.CloseNotify()
	}
	return nil
}

func (res *response) Unwrap() http.ResponseWriter { return res.ResponseWriter }

func (res *response) begin(status int) {
	if res.begun {
		return
	}
	res.begun = true
	h := res.Header()
	for name, values := range res.interim {
		if h.Get(name) != values[0] {
			h[name] = append(values, h[name]...)
		}
	}
	httpreply.KeepOne(h)
	if res.watcher != nil {
		res.watcher.Begin(status, h)
	}
}

type bodyElsewhereKey struct{}

// WithBodyElsewhere marks a request whose response's body does not go through its ResponseWriter, as a gRPC call's does not.
func WithBodyElsewhere(ctx context.Context) context.Context {
	return context.WithValue(ctx, bodyElsewhereKey{}, true)
}

// HasBodyElsewhere reports whether a request is so marked.
func HasBodyElsewhere(ctx context.Context) bool { return ctx.Value(bodyElsewhereKey{}) != nil }
