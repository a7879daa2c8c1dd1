package upstream

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

// Callers send a call again when it fails with errRetired.
func TestACallLostOnARetiredNodeIsNotTakenForUnsent(t *testing.T) {
	n := closed(t).node("127.0.0.1:1")
	n.retire()
	for _, cause := range []error{os.ErrDeadlineExceeded, io.EOF} {
		if err := n.ConnectionLost(cause); errors.Is(err, errRetired) || !errors.Is(err, engine.ErrOutage) {
			t.Errorf("after %v: %v", cause, err)
		}
	}
}
