package clientip

import (
	"net/http"
	"net/netip"
	"testing"
)

func TestIstiosAddressIsTrustedOnlyWhereItIsMeant(t *testing.T) {
	for _, c := range []struct {
		trusted, peer string
		want          bool
	}{
		{"127.0.0.0/8", "127.0.0.1:1", true},
		{"127.0.0.0/8", "127.0.0.6:1", false},
		{"127.0.0.0/8", "[::ffff:127.0.0.6]:1", false},
		{"::ffff:127.0.0.0/104", "127.0.0.6:1", false},
		{"::1/128", "[::6]:1", false},
		{"127.0.0.6/32", "127.0.0.6:1", true},
		{"0.0.0.0/0", "127.0.0.6:1", true},
	} {
		finder := New(Options{TrustedProxies: []netip.Prefix{netip.MustParsePrefix(c.trusted)}})
		if got := finder.TrustsPeer(&http.Request{RemoteAddr: c.peer}); got != c.want {
			t.Errorf("%s in %s: got %v", c.peer, c.trusted, got)
		}
	}
}
