package accesslog

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// BenchmarkRead reads 10,000 lines, of 200 requests a second.
func BenchmarkRead(b *testing.B) {
	for _, format := range []struct{ name, header, line, layout string }{
		{"combined", "", `192.0.2.1 - - [%s] "GET /docs?page=2 HTTP/1.1" 200 5120 "-" "curl/8"`, commonLayout},
		{"JSON", "", `{"time":%q,"ip":"192.0.2.1","method":"GET","path":"/docs","status":200}`, time.RFC3339},
		{"Envoy", "", `[%s] "GET /docs?page=2 HTTP/1.1" 200 - 0 5120 9 8 "192.0.2.1" "curl/8" "5f0c7e1a" "example.com" "10.1.0.4:8080"`, time.RFC3339},
		{"syslog", "", `Jan 29 00:00:00 edge1 nginx: 192.0.2.1 - - [%s] "GET /docs?page=2 HTTP/1.1" 200 5120 "-" "curl/8"`, commonLayout},
		{"CSV", "time,ip\n", "%s,192.0.2.1", time.RFC3339},
	} {
		var log strings.Builder
		log.WriteString(format.header)
		for i := range int64(10_000) {
			fmt.Fprintf(&log, format.line+"\n", time.Unix(midnight+i/200, 0).UTC().Format(format.layout))
		}
		b.Run(format.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				r, err := Open(Log{"a", strings.NewReader(log.String())}, Options{})
				if err != nil {
					b.Fatal(err)
				}
				for range 10_000 {
					if e, err := r.Next(); e == nil {
						b.Fatal(r.Skipped, err)
					}
				}
			}
		})
	}
}
