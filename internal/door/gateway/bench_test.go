package gateway

import (
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
)

func BenchmarkBallast(b *testing.B) {
	body := protojson.Format(requestFor("a"))
	for _, name := range []string{"with", "without"} {
		b.Run(name, func(b *testing.B) {
			f := start(b, Config{}, false, nil)
			if name == "without" {
				f.ballast = nil
			}
			runtime.GC()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					f.serveJSON(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/json", strings.NewReader(body)))
				}
			})
		})
	}
}
