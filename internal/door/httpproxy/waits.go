package httpproxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"
	"time"
)

// This file bounds each wait for a client. http.Server's own timeouts are for a whole request, and would end streams.
// The listener bounds the writes to a connection, but a stream of HTTP/2 can be held up while its connection is not.
// Setting a deadline fails only on a connection that is closed, and so does whatever follows.

// boundWaits returns the request to serve, and a function to call when that is done.
func boundWaits(w http.ResponseWriter, r *http.Request, patience time.Duration) (bounded *http.Request, finish func()) {
	control := http.NewResponseController(w)
	var body *upload
	if r.ContentLength != 0 {
		body = &upload{ReadCloser: r.Body, control: control, patience: patience}
		// The server looks at its own request's Body, so this must be a copy.
		r = r.WithContext(r.Context())
		r.Body = body
	}
	return r, func() {
		body.finish()
		if r.ProtoMajor > 1 {
			_ = control.SetWriteDeadline(time.Now().Add(patience)) // for what the server has yet to flush
		}
	}
}

// An upload is a request's body. The transport reads it in a goroutine that may outlast the handler.
// Its methods other than Read and Close take nil, for a request with no body.
type upload struct {
	io.ReadCloser
	control  *http.ResponseController // must not be used once finished is set
	patience time.Duration
	reads    sync.WaitGroup

	mu                sync.Mutex
	reading, finished bool
	ended             error // io.EOF, or why it broke off
}

func (u *upload) Read(p []byte) (int, error) {
	if err := u.beginRead(); err != nil {
		return 0, err
	}
	defer u.reads.Done()
	n, err := u.ReadCloser.Read(p)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.reading, u.ended = false, err
	_ = u.control.SetReadDeadline(time.Time{})
	return n, err
}

func (u *upload) beginRead() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	switch {
	case u.ended != nil:
		return u.ended
	case u.finished:
		return http.ErrBodyReadAfterClose
	}
	u.reading = true
	u.reads.Add(1)
	_ = u.control.SetReadDeadline(time.Now().Add(u.patience))
	return nil
}

// end returns nil while there is more to read, and then io.EOF or why the body broke off.
func (u *upload) end() error {
	if u == nil {
		return io.EOF
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.ended
}

// finish ends any read, and bounds the server's own reading of what is left.
func (u *upload) finish() {
	if u == nil {
		return
	}
	u.mu.Lock()
	if u.finished = true; u.reading {
		_ = u.control.SetReadDeadline(time.Now())
	}
	u.mu.Unlock()
	u.reads.Wait()
	if !errors.Is(u.end(), io.EOF) {
		_ = u.control.SetReadDeadline(time.Now().Add(u.patience / 6))
	}
}

// A download is the writer of the backend's response.
type download struct {
	http.ResponseWriter
	control  *http.ResponseController
	patience time.Duration
	request  *http.Request
	upload   *upload
}

func newDownload(w http.ResponseWriter, r *http.Request, patience time.Duration) *download {
	body, _ := r.Body.(*upload)
	return &download{w, http.NewResponseController(w), patience, r, body}
}

func (d *download) WriteHeader(status int) {
	h := d.Header()
	if status >= http.StatusOK && h["Content-Type"] == nil {
		h["Content-Type"] = nil // or the server would guess one
	}
	if status >= http.StatusOK && d.request.ProtoMajor == 1 && !errors.Is(d.upload.end(), io.EOF) {
		// To keep the connection, the server would now take the rest of the upload for itself.
		h.Set("Connection", "close")
	}
	d.ResponseWriter.WriteHeader(status)
}

func (d *download) Write(p []byte) (int, error) {
	d.setStreamDeadline(time.Now().Add(d.patience))
	defer d.setStreamDeadline(time.Time{})
	return d.ResponseWriter.Write(p)
}

func (d *download) FlushError() error {
	d.setStreamDeadline(time.Now().Add(d.patience))
	defer d.setStreamDeadline(time.Time{})
	return d.control.Flush()
}

// setStreamDeadline must be undone after a write. A deadline that passes ends the stream, even a quiet one.
func (d *download) setStreamDeadline(deadline time.Time) {
	if d.request.ProtoMajor > 1 {
		_ = d.control.SetWriteDeadline(deadline)
	}
}

func (d *download) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := d.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	context.AfterFunc(d.request.Context(), func() { _ = conn.Close() }) // which a shutdown no longer would
	return webSocket{conn}, buffered, nil
}

// A webSocket is a client's connection after an upgrade. It may be idle for any time.
type webSocket struct{ net.Conn }

// Read makes an error of the client's leaving. ReverseProxy would otherwise
// wait for the backend to leave too, and the request would keep its permits.
func (c webSocket) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if errors.Is(err, io.EOF) {
		err = net.ErrClosed
	}
	return n, err
}
