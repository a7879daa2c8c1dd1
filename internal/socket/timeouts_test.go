//go:build unix

package socket_test

import (
	"os"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/socket"
)

// A timeout of a nanosecond has passed before anything is tried, as any has in a starved process.
func TestTimedBlamesOnlyAPeerThatIsLate(t *testing.T) {
	near, far := pair(t)
	timed := &socket.Timed{Conn: near, ReadTimeout: time.Nanosecond, WriteTimeout: time.Nanosecond}
	buffer := make([]byte, 32<<20)
	if _, err := timed.Read(buffer); !os.IsTimeout(err) {
		t.Errorf("reading from a peer that has sent nothing: %v", err)
	}
	far.WriteNow([]byte("x"))
	for !near.Readable() {
		time.Sleep(time.Millisecond)
	}
	if n, err := timed.Read(buffer); n != 1 || err != nil {
		t.Errorf("reading what has come: %d bytes, %v", n, err)
	}
	if n, err := timed.Write(buffer[:5]); n != 5 || err != nil {
		t.Errorf("writing what fits: %d bytes, %v", n, err)
	}
	if n, err := timed.Write(buffer); n == 0 || !os.IsTimeout(err) {
		t.Errorf("writing to a peer that reads nothing: %d bytes, %v", n, err)
	}
}
