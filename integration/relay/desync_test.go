package relay

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// This follows the "Protocol desync" tests in Redis's tests/unit/protocol.tcl.
func TestAClientThatKeepsWritingGarbageGetsTheProtocolError(t *testing.T) {
	// Pieces this large are often still being relayed when Redis closes its connection.
	piece := bytes.Repeat([]byte("A"), 1<<20)
	harness.CappedOnBothStores(t, func(t *testing.T, p *harness.Process) {
		for _, start := range []string{"\x00", "*\x00", "$\x00"} {
			t.Run(fmt.Sprintf("%q", start), func(t *testing.T) {
				for range 4 {
					w := harness.Dial(t, p.Address)
					w.WriteRaw([]byte(start))
					_ = w.SetWriteDeadline(time.Now().Add(harness.Patience))
					for open := true; open; time.Sleep(10 * time.Millisecond) {
						_, err := w.Write(piece)
						open = err == nil
					}
					w.Hears("-ERR Protocol error: too big ...")
				}
			})
		}
	})
}
