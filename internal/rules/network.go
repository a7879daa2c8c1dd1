package rules

import (
	"net/netip"
	"slices"
	"strings"
)

// maxAddressBytes is the longest text of an address with no zone.
const maxAddressBytes = len("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")

// A networkIndex holds the sibling descriptors that have a cidr.
type networkIndex struct {
	byPrefix map[netip.Prefix]*node
	lengths  []int // of those prefixes, each once, shortest first
}

func (x *networkIndex) add(n *node) {
	if x.byPrefix == nil {
		x.byPrefix = map[netip.Prefix]*node{}
	}
	x.byPrefix[n.network] = n
	if i, found := slices.BinarySearch(x.lengths, n.network.Bits()); !found {
		x.lengths = slices.Insert(x.lengths, i, n.network.Bits())
	}
}

// longest returns the descriptor with the longest prefix of up to some bits that holds the address, or nil.
func (x *networkIndex) longest(address netip.Addr, bits int) *node {
	for _, length := range slices.Backward(x.lengths) {
		if length > bits {
			continue
		}
		if n := x.byPrefix[netip.PrefixFrom(address, length).Masked()]; n != nil {
			return n
		}
	}
	return nil
}

// pickAddress chooses for a value that is an address, where some sibling has a cidr.
func (c *choice) pickAddress(value string) *node {
	address, ok := parseAddress(value)
	if !ok && c.part.Kind == Client {
		if prefix, err := netip.ParsePrefix(value); err == nil { // as an IPv6 client is
			return c.networks.longest(prefix.Addr(), prefix.Bits())
		}
	}
	if !ok {
		return nil
	}
	// Another spelling of an exact value must not reach that value's key by way of a cidr.
	if n := c.exact[string(address.AppendTo(make([]byte, 0, maxAddressBytes)))]; n != nil {
		return n
	}
	return c.networks.longest(address, address.BitLen())
}

// parseAddress reads IPv4 in IPv6 as IPv4, which is how a dual-stack server reports such clients.
func parseAddress(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	return address.Unmap().WithZone(""), err == nil
}

// network reads a cidr. When it is not valid, an error has been reported.
func (l *loader) network(f field) netip.Prefix {
	word, ok := l.word(f)
	prefix, err := netip.ParsePrefix(word)
	address, isAddress := parseAddress(word)
	switch {
	case !ok:
	case isAddress:
		return netip.PrefixFrom(address, address.BitLen())
	case err != nil:
		l.fail(f.line, "cidr "+quote(word)+" is not a network", "write one such as 10.0.0.0/8 or 2001:db8::/32")
	case prefix.Addr().Is4In6():
		l.fail(f.line, "cidr "+quote(word)+" never matches, as such addresses are read as IPv4", "write it as IPv4, such as 10.0.0.0/8")
	case prefix != prefix.Masked():
		l.fail(f.line, "cidr "+quote(word)+" has bits set past its length", "write "+prefix.Masked().String()+", or a greater length")
	default:
		return prefix
	}
	return netip.Prefix{}
}

func looksLikeNetwork(value string) bool {
	_, err := netip.ParsePrefix(strings.TrimSpace(value))
	return err == nil
}
