package clientip

import (
	"fmt"
	"net/netip"
	"strings"
)

// ParseTrusted reads --trusted-proxies: networks and single addresses, with commas or spaces between.
func ParseTrusted(list string) (networks []netip.Prefix, err error) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		network, err := netip.ParsePrefix(text)
		if address, addressErr := netip.ParseAddr(text); addressErr == nil {
			network, err = address.Prefix(address.BitLen())
		}
		if err != nil {
			return nil, fmt.Errorf("--trusted-proxies has %q: write networks or addresses, such as 10.0.0.0/8,192.0.2.7", text)
		}
		networks = append(networks, network)
	}
	return networks, nil
}
