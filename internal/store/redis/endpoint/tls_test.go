package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

func TestACertificateMayBeForTheNodeOrForTheURL(t *testing.T) {
	ca, other := testredis.NewCA(t), testredis.NewCA(t)
	e, err := Parse("rediss://cluster.test:1", ca.ClientConfig())
	if err != nil {
		t.Fatal(err)
	}
	for _, tt := range []struct {
		issuer  *testredis.CA
		name    string
		trusted bool
	}{{ca, "node.test", true}, {ca, "cluster.test", true}, {ca, "another.test", false}, {other, "node.test", false}} {
		chain := []*x509.Certificate{tt.issuer.ServerConfig(t, tt.name).Certificates[0].Leaf}
		if err := e.TLSFor("node.test:2").VerifyConnection(tls.ConnectionState{PeerCertificates: chain}); (err == nil) != tt.trusted {
			t.Errorf("%s: %v, want trusted to be %v", tt.name, err, tt.trusted)
		}
	}
}
