package endpoint

import (
	"strings"
	"testing"
)

func TestParseTakesProvidersForms(t *testing.T) {
	for _, tt := range []struct{ url, addr, password string }{
		{"h:1\r\n", "h:1", ""},
		{"valkey://:a,b;c@h:1", "h:1", "a,b;c"},
		{"valkeys://u:a%20b@h:1/0", "h:1", "a b"},
		{"rediss://:pw@h:1?ssl_cert_reqs=CERT_NONE", "h:1", "pw"},
		{"unix:/run/r.sock", "/run/r.sock", ""},
		{"unix://:pw@/run/r.sock", "/run/r.sock", "pw"},
	} {
		a, err := Parse(tt.url, nil)
		if err != nil || a.Addr != tt.addr || a.Password != tt.password || (a.tls != nil) != strings.Contains(tt.url, "s://") {
			t.Errorf("%q: %+v, %v", tt.url, a, err)
		}
	}
}

func TestParseNamesTheCauseAndNoPassword(t *testing.T) {
	for url, want := range map[string]string{
		"a:1,b:2":                                "several servers",
		"redis://:s3cret@a:1,redis://:x@b:2":     "several servers",
		"redis://:s3cret x@h:1":                  "percent-escape",
		"redis://u:1/s3cret@h:1":                 "percent-escape",
		"redis://:s3cret@h:1/2":                  "database 2",
		"redis://:s3cret@h:1?ssl_cert_reqs=none": "rediss://",
	} {
		if _, err := Parse(url, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %v, want %q", url, err, want)
		}
	}
}
