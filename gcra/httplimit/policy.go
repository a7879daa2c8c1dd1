package httplimit

import (
	"net/http"
	"net/url"
	"time"

	"github.com/cellproxy/cellproxy/gcra"
)

const defaultName = "default"

// A Policy is one limit on a request: a pricing tier, or one of several layers.
type Policy struct {
	// Name keeps the policy's buckets apart from others', so give each limit
	// its own. Clients may see it. Empty means "default".
	Name string
	// Key says who shares a bucket: a tenant's ID, say, or a constant for
	// everyone. Empty means the client, as named by Options.Key.
	Key string
	// Limit is the limiter's own if left out.
	Limit gcra.Limit
}

// label is the name in a form that holds neither of the separators in a bucket's key.
func (p *Policy) label() string { return url.QueryEscape(p.Name) }

// window is the time in which the whole burst is regained.
func (p *Policy) window() time.Duration {
	if p.Limit.Burst() == 0 || p.Limit.Burst() == p.Limit.Count() {
		return p.Limit.Period()
	}
	return time.Duration(p.Limit.Burst()) * p.Limit.Interval()
}

// layers returns r's policies with their defaults filled in, and the bucket of each.
func (m *middleware) layers(r *http.Request) ([]Policy, []gcra.Bucket) {
	chosen := m.policies(r)
	policies := make([]Policy, len(chosen))
	buckets := make([]gcra.Bucket, len(chosen))
	client := ""
	for i, p := range chosen {
		if p.Name == "" {
			p.Name = defaultName
		}
		if p.Limit == (gcra.Limit{}) {
			p.Limit = m.limit
		}
		// Two separators, so that a tenant named like an address cannot drain that address.
		separator := "="
		if p.Key == "" {
			if client == "" {
				client = m.key(r)
			}
			p.Key, separator = client, ":"
		}
		policies[i] = p
		buckets[i] = gcra.Bucket{Key: m.limiter.Bucket(p.label() + separator + p.Key).Key, Limit: p.Limit}
	}
	return policies, buckets
}
