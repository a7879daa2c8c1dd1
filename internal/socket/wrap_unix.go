//go:build unix

package socket

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
)

// Wrap takes over conn.
func Wrap(conn net.Conn) Conn {
	inner, ok := conn.(syscall.Conn)
	if !ok {
		return plain{conn}
	}
	raw, err := inner.SyscallConn()
	if err != nil {
		return plain{conn}
	}
	d := &direct{plain: plain{conn}, raw: raw, in: transfer{call: read}, out: transfer{call: write}}
	d.in.bound, d.out.bound = d.in.attempt, d.out.attempt
	d.peek.bound = func(fd uintptr) { d.peek.err = peek(fd, d.peek.room[:]) }
	return d
}

// connected reports whether the kernel has completed a connection that is being dialled.
func connected(raw syscall.RawConn) bool {
	var err error
	return raw.Control(func(fd uintptr) { _, err = syscall.Getpeername(int(fd)) }) == nil && err == nil
}

// floodSize is a read after which more input is probably waiting.
const floodSize = 32 << 10

type direct struct {
	plain
	raw     syscall.RawConn
	in, out transfer
	flooded bool
	peek    peeker
}

// A peeker looks for a byte without taking it.
type peeker struct {
	sync.Mutex
	bound func(fd uintptr) // made once, so that no call allocates
	room  [1]byte
	err   error
}

type transfer struct {
	call  func(fd uintptr, p []byte) (int, error)
	bound func(fd uintptr) bool // attempt, made once so that no call allocates
	data  []byte
	wait  bool
	n     int
	err   error
}

func (t *transfer) attempt(fd uintptr) (done bool) {
	for t.n, t.err = t.call(fd, t.data); t.err != nil; t.n, t.err = t.call(fd, t.data) {
		if !errors.Is(t.err, syscall.EINTR) {
			t.n = 0
			return !t.wait || !errors.Is(t.err, syscall.EAGAIN)
		}
	}
	return true
}

func (d *direct) Read(p []byte) (n int, err error) {
	if d.flooded {
		// Other connections need a turn beside a reader that never waits. Yielding
		// sets an idle thread to poll for them. With none idle that is left to the
		// runtime's monitor thread, which an ordinary system call wakes.
		runtime.Gosched()
		n, err = d.Conn.Read(p)
	} else if n, err = d.move(&d.in, p, true); n == 0 && err == nil && len(p) > 0 {
		err = io.EOF
	}
	d.flooded = n >= floodSize
	return n, err
}

func (d *direct) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = d.move(&d.out, p[n:], true)
		n += more
	}
	return n, err
}

func (d *direct) WriteNow(p []byte) int {
	n, _ := d.move(&d.out, p, false)
	return n
}

func (d *direct) Readable() bool {
	d.peek.Lock()
	defer d.peek.Unlock()
	return d.raw.Control(d.peek.bound) != nil || !errors.Is(d.peek.err, syscall.EAGAIN)
}

func (d *direct) Unsent() (unsent bool) {
	_ = d.raw.Control(func(fd uintptr) { unsent = unacknowledged(fd) > 0 }) // a closed socket sends no more
	return unsent
}

// move does not count a socket that is not ready as an error.
func (d *direct) move(t *transfer, p []byte, wait bool) (n int, err error) {
	t.data, t.wait = p, wait
	op := "read"
	if t == &d.in {
		err = d.raw.Read(t.bound)
	} else {
		op, err = "write", d.raw.Write(t.bound)
	}
	t.data = nil
	if err == nil && (t.err == nil || errors.Is(t.err, syscall.EAGAIN)) {
		return t.n, nil
	}
	if raw, ok := errors.AsType[*net.OpError](err); ok {
		err = raw.Err // without the name of the raw operation
	} else if err == nil {
		err = os.NewSyscallError(op, t.err)
	}
	local := d.LocalAddr()
	return 0, &net.OpError{Op: op, Net: local.Network(), Source: local, Addr: d.RemoteAddr(), Err: err}
}
