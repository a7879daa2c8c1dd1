package rules

// Keys outlive the process and are shared between proxies, so their format is permanent:
//
//	cl:ALGORITHM:DOMAIN:NAME=VALUE:NAME~PATTERN...[:LIMIT]
//
// LIMIT is the name of an entry of rate_limits. It has no = or ~, and every part before it has one.
// A request's own limit has ~UNIT in that place, unless it shares the rule's counter.
// The algorithm is in the key because a store refuses state that another algorithm wrote.

func keyPrefix(algorithm, domain string) string {
	return string(appendEscaped([]byte("cl:"+algorithm+":"), domain))
}

// key returns the key for a descriptor that matched r.
func (r *Rule) key(entries []Entry) string {
	key := append(make([]byte, 0, 256), r.keyPrefix...)
	for i, e := range entries {
		key = appendEscaped(append(key, ':'), e.Name)
		switch {
		case r.rewrites && r.path[i].shared:
			key = appendEscaped(append(key, '~'), r.path[i].value)
		case r.rewrites && r.path[i].network.IsValid():
			// An address has one counter, however it is spelled.
			if address, ok := parseAddress(e.Value); ok {
				key = appendEscaped(append(key, '='), address.AppendTo(make([]byte, 0, maxAddressBytes)))
				break
			}
			fallthrough
		default:
			key = appendEscaped(append(key, '='), e.Value)
		}
	}
	return string(append(key, r.keySuffix...))
}

// appendEscaped percent-encodes the format's own punctuation, the braces that would
// choose a cluster slot, and every byte that is not visible ASCII.
func appendEscaped[Text string | []byte](key []byte, text Text) []byte {
	const hex = "0123456789ABCDEF"
	for i := range len(text) {
		switch b := text[i]; {
		case b <= ' ', b >= '~', b == '%', b == ':', b == '=', b == '{', b == '}':
			key = append(key, '%', hex[b>>4], hex[b&15])
		default:
			key = append(key, b)
		}
	}
	return key
}
