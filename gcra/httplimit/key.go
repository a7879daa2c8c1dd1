package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
)

// A KeyFunc names the bucket that a request is charged to. Requests with the
// same key share one, even if the key is empty.
type KeyFunc func(*http.Request) string

// ByHeader keys a request by the first value of a header, such as an API key.
// The key holds a digest of the value, so it is short and keeps secrets out of
// the store. A request without the header is keyed by fallback, or if that is
// nil by ByIP(IPOptions{}).
//
// A client can invent values, so authenticate the header first, or add a
// [Policy] by address.
func ByHeader(name string, fallback KeyFunc) KeyFunc {
	if name == "" {
		panic("httplimit: ByHeader needs the name of a header")
	}
	name, fallback = http.CanonicalHeaderKey(name), orByIP(fallback)
	return func(r *http.Request) string {
		value := r.Header.Get(name)
		if name == "Host" { // net/http moves this one out of the map.
			value = r.Host
		}
		if value == "" {
			return fallback(r)
		}
		digest := sha256.Sum256([]byte(value))
		return "header:" + hex.EncodeToString(digest[:16])
	}
}

// ByRoute gives each client a bucket for each route. A route is a ServeMux
// pattern, not a path, so /items/1 and /items/2 share "GET /items/{id}".
//
// Pass the mux if the middleware wraps it, and nil if the middleware is behind
// it, where Request.Pattern is already set. A nil client is ByIP(IPOptions{}).
func ByRoute(mux *http.ServeMux, client KeyFunc) KeyFunc {
	client = orByIP(client)
	return func(r *http.Request) string {
		pattern := r.Pattern
		if mux != nil {
			_, pattern = mux.Handler(r)
		}
		// Escaping also keeps Redis Cluster from reading {id} as a hash tag.
		return "route:" + url.QueryEscape(pattern) + ":" + client(r)
	}
}

func orByIP(key KeyFunc) KeyFunc {
	if key == nil {
		return ByIP(IPOptions{})
	}
	return key
}
