// Package clientip finds the client of an HTTP request, behind any trusted proxies.
package clientip

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

const defaultIPv6Bits = 64

// Options are httplimit.IPOptions, which describes them.
type Options struct {
	TrustedProxies []netip.Prefix
	TrustUnix      bool
	Header         string
	IPv6Bits       int
}

// A Finder is Options with their defaults filled in.
type Finder Options

// New takes valid options.
func New(o Options) *Finder {
	o.Header = http.CanonicalHeaderKey(cmp.Or(o.Header, "X-Forwarded-For"))
	o.IPv6Bits = cmp.Or(o.IPv6Bits, defaultIPv6Bits)
	o.TrustedProxies = slices.Clone(o.TrustedProxies)
	for i, p := range o.TrustedProxies {
		if p.Addr().Is4In6() && p.Bits() >= 96 {
			o.TrustedProxies[i] = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
		}
	}
	return (*Finder)(&o)
}

// Client returns "192.0.2.1", "2001:db8::/64" or "unknown".
func (f *Finder) Client(r *http.Request) string {
	client := parse(r.RemoteAddr)
	// Trust is settled first, so that no one gains it by embedding a proxy's address.
	if f.trustsPeer(client.Addr, r) {
		client = f.behind(client, r.Header[f.Header])
	}
	return client.name(f.IPv6Bits)
}

// TrustsPeer reports whether the request came straight from a trusted proxy.
func (f *Finder) TrustsPeer(r *http.Request) bool { return f.trustsPeer(parse(r.RemoteAddr).Addr, r) }

func (f *Finder) trustsPeer(peer netip.Addr, r *http.Request) bool {
	return f.trusts(peer) || f.TrustUnix && overUnix(r)
}

// Of is Client for an address, with or without a port.
func Of(text string) (client string, ok bool) {
	a := parse(text)
	return a.name(defaultIPv6Bits), a.IsValid()
}

// An address is one that was read from a request.
type address struct {
	netip.Addr
	// dotted is its text, if that was IPv4. There is only one such spelling, so most clients need no new string.
	dotted string
}

// parse reads an address with or without a port, which Forwarded may
// obfuscate. It returns the zero address for anything else.
func parse(text string) address {
	if inner, bracketed := strings.CutPrefix(text, "["); bracketed {
		text, _, _ = strings.Cut(inner, "]")
	} else if host, port, _ := strings.Cut(text, ":"); !strings.Contains(port, ":") {
		text = host
	}
	addr, _ := netip.ParseAddr(text)
	if addr.Is4() {
		return address{addr, text}
	}
	return address{Addr: addr.WithZone("").Unmap()}
}

func (a address) name(ipv6Bits int) string {
	if a.dotted != "" {
		return a.dotted
	}
	addr := embeddedIPv4(a.Addr)
	switch {
	case !addr.IsValid():
		return "unknown"
	case addr.Is4():
		return addr.String()
	case localNAT64.Contains(addr):
		return netip.PrefixFrom(addr, addr.BitLen()).String()
	}
	return netip.PrefixFrom(addr, ipv6Bits).Masked().String()
}

// In these ranges unrelated IPv4 clients share one /64.
var (
	nat64      = netip.MustParsePrefix("64:ff9b::/96")   // RFC 6052
	localNAT64 = netip.MustParsePrefix("64:ff9b:1::/48") // RFC 8215: each network puts the IPv4 address where it likes
	teredo     = netip.MustParsePrefix("2001::/32")      // RFC 4380: the IPv4 address has its bits inverted
)

// embeddedIPv4 returns the IPv4 client that addr stands for, or else addr.
func embeddedIPv4(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	b := addr.As16()
	switch {
	case nat64.Contains(addr):
		return netip.AddrFrom4([4]byte(b[12:]))
	case teredo.Contains(addr):
		return netip.AddrFrom4([4]byte{^b[12], ^b[13], ^b[14], ^b[15]})
	}
	return addr
}

func overUnix(r *http.Request) bool {
	_, ok := r.Context().Value(http.LocalAddrContextKey).(*net.UnixAddr)
	return ok
}

func (f *Finder) trusts(addr netip.Addr) bool {
	return slices.ContainsFunc(f.TrustedProxies, func(p netip.Prefix) bool {
		// Whoever lists a network of loopback means this host.
		if addr == istioInbound && p.Addr().IsLoopback() && !p.IsSingleIP() {
			return false
		}
		return p.Contains(addr)
	})
}

// istioInbound is the address from which Istio's sidecar delivers other hosts' traffic.
// Over IPv6 it uses ::6, which is not loopback.
var istioInbound = netip.MustParseAddr("127.0.0.6")

// IsLocal reports whether a peer is on this host.
func IsLocal(peer netip.Addr) bool { return peer.IsLoopback() && peer.Unmap() != istioInbound }

// behind returns the client that a trusted proxy speaks for.
func (f *Finder) behind(proxy address, lines []string) address {
	for _, line := range slices.Backward(lines) {
		for line != "" {
			var hop string
			if line, hop = cutLast(line, ','); hop == "" {
				continue
			}
			addr := f.parseHop(hop)
			if !addr.IsValid() {
				return proxy
			}
			if !f.trusts(addr.Addr) {
				return addr
			}
			proxy = addr
		}
	}
	return proxy
}

// parseHop reads one entry of the header. It returns the zero address if that holds none.
func (f *Finder) parseHop(hop string) address {
	if f.Header == "Forwarded" {
		hop = forwardedFor(hop)
	}
	// CloudFront puts a port after an IPv6 address with no brackets. A short port can pass for
	// the address's last group, so only the header's name tells the two apart.
	whole := parse(hop)
	if whole.IsValid() && f.Header != "Cloudfront-Viewer-Address" {
		return whole
	}
	host, port := cutLast(hop, ':')
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return whole
	}
	return cmp.Or(parse(host), whole)
}

func forwardedFor(element string) string {
	for element != "" {
		var pair string
		element, pair = cutLast(element, ';')
		if name, value, _ := strings.Cut(pair, "="); strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// cutLast splits s at its last separator outside quotes. It works from the
// right because the left is the client's, and may hold an unclosed quote.
func cutLast(s string, separator byte) (rest, last string) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case s[i] == '"' && (!quoted || i == 0 || s[i-1] != '\\'):
			quoted = !quoted
		case s[i] == separator && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:])
		}
	}
	return "", strings.TrimSpace(s)
}
