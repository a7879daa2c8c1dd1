package httplimit

import (
	"fmt"
	"net/netip"

	"github.com/cellproxy/cellproxy/internal/clientip"
)

// IPOptions says how [ByIP] finds the client. The zero value trusts no proxy.
type IPOptions struct {
	// TrustedProxies holds the peers whose Header is believed. A network of loopback
	// leaves out 127.0.0.6, from which Istio's sidecar delivers other hosts' traffic:
	// list that address alone to trust it.
	TrustedProxies []netip.Prefix
	// TrustUnix also believes a peer on a Unix socket.
	TrustUnix bool
	// Header is the one that the proxies write, X-Forwarded-For by default. It
	// holds one address or a list, unless it is Forwarded (RFC 7239).
	Header string
	// IPv6Bits is the length of the prefix that counts as one client, 64 by default.
	IPv6Bits int
}

// ByIP keys a request by its client's address, as in "192.0.2.1" or
// "2001:db8::/64". That is the socket's peer, unless the peer is trusted. Then
// the header is read from the right, up to the first address that is not
// trusted. An entry that is no address ends the search at the proxy that wrote it.
// An IPv4 client that arrives by NAT64 or Teredo is keyed by its IPv4 address.
// Clients with no address, as on a Unix socket, share the key "unknown".
//
// ByIP panics if a prefix or IPv6Bits is invalid.
func ByIP(o IPOptions) KeyFunc {
	if o.IPv6Bits < 0 || o.IPv6Bits > 128 {
		panic(fmt.Sprintf("httplimit: IPOptions.IPv6Bits is %d: use 1 to 128", o.IPv6Bits))
	}
	for i, p := range o.TrustedProxies {
		if !p.IsValid() {
			panic(fmt.Sprintf("httplimit: IPOptions.TrustedProxies[%d] is invalid: make it with netip.ParsePrefix", i))
		}
	}
	return clientip.New(clientip.Options(o)).Client
}
