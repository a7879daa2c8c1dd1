package httpgate

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/cellproxy/cellproxy/gcra"
	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

func TestFailOpenDoesNotServeAFlood(t *testing.T) {
	gate := Gate[struct{}]{FailOpen: true, Observe: func(*http.Request, struct{}, error) {}}
	for err, want := range map[error]bool{engine.ErrOutage: true, engine.ErrOverloaded: false, keyspace.ErrKeyTooLong: false, gcra.ErrFull: true} {
		if served := gate.Fail(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil), err); served != want {
			t.Errorf("%v: served is %v", err, served)
		}
	}
}
