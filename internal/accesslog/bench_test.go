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
		{"CSV", "time,ip\n", "%s,192.0.2.1", time.RFC3339},
	} {
		var log strings.Builder
		log.WriteString(format.header)
		for i := range int64(10_000) {
			fmt.Fprintf(&log, format.line+"\n", time.Unix(start+i/200, 0).UTC().Format(format.layout))
		}
		b.Run(format.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				r, err := open(log.String())
				if err != nil {
					b.Fatal(err)
				}
				if entries, err := drain(r); len(entries) != 10_000 {
					b.Fatalf("read %d entries: %v", len(entries), err)
				}
			}
		})
	}
}
