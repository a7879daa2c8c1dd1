package envoy

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/rules"
)

// DebugHandler serves the debug port: /rlconfig, and a list of the routes.
func DebugHandler(source *rules.Live) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "/rlconfig: the rules in force\n")
	})
	mux.HandleFunc("GET /rlconfig", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		for _, r := range source.Set().Rules() {
			unit := strings.ToUpper(cmp.Or(r.Unit.Name, "unknown"))
			if r.Unit.Multiple > 1 {
				unit = strconv.FormatInt(r.Unit.Multiple, 10) + "x" + unit
			}
			_, _ = fmt.Fprintf(w, "%s.%s: unit=%s requests_per_unit=%d, shadow_mode: %t, quota_mode: %t\n", r.Domain, r.WholeLabel(), unit, r.Count, r.Shadow, r.Quota)
		}
	})
	return mux
}
