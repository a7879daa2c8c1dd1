package command

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

func TestAnotherDoorsCallIsNotLeased(t *testing.T) {
	if Leased(&engine.Call{Command: len(table)}) {
		t.Error("a call from past the table's end is leased")
	}
}
