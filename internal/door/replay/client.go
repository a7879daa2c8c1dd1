package replay

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/clientip"
)

const forwardedFor = "X-Forwarded-For"

var forwardedForColumns = accesslog.HeaderColumns(forwardedFor)

// A log of at least manyRequests, all from at most fewBalancers private addresses, is likely from behind a balancer.
const manyRequests, fewBalancers = 10, 4

// A clientFinder finds a request's client as /auth does, and notices the signs that it has found a balancer.
type clientFinder struct {
	finder  *clientip.Finder
	request http.Request
	chain   [2]string // the lines of X-Forwarded-For

	requests int64
	// relayed requests came from a peer that spoke for another client, and was not believed.
	relayed      int64
	firstRelayer string
	// unnamed requests came from a trusted proxy that named no client.
	unnamed int64
	// clients has the first few.
	clients []string
}

func newClientFinder(trusted []netip.Prefix) *clientFinder {
	f := &clientFinder{finder: clientip.New(clientip.Options{TrustedProxies: trusted})}
	f.request.Header = http.Header{forwardedFor: f.chain[:]}
	return f
}

// find takes the peer's address. If that is a list, the last in it is the peer, and the others came before it.
func (f *clientFinder) find(e *accesslog.Entry, peer string) (string, error) {
	f.chain = [2]string{e.Find(forwardedForColumns...).Value}
	if comma := strings.LastIndexByte(peer, ','); comma >= 0 {
		f.chain[1], peer = peer[:comma], strings.TrimSpace(peer[comma+1:])
	}
	client, ok := clientip.Of(peer)
	if !ok {
		return "", fmt.Errorf("the client %s is not an IP address: log the address alone, or say where it is with --column or --pattern", accesslog.Excerpt(peer))
	}
	f.request.RemoteAddr = peer
	trusted := len(f.finder.TrustedProxies) > 0 && f.finder.TrustsPeer(&f.request)
	if trusted {
		client = f.finder.Client(&f.request)
	}
	f.note(client, trusted)
	return client, nil
}

func (f *clientFinder) note(client string, trustedPeer bool) {
	f.requests++
	if len(f.clients) <= fewBalancers && !slices.Contains(f.clients, client) {
		f.clients = append(f.clients, client)
	}
	origin := f.origin()
	switch {
	case origin == "" && trustedPeer:
		f.unnamed++
	case origin == "" || origin == client:
	case !trustedPeer || isPrivate(client): // behind a trusted proxy, a private address is likely a second one
		if f.relayed++; f.relayed == 1 {
			f.firstRelayer = client
		}
	}
}

// origin is the first address of the chain, if it has one.
func (f *clientFinder) origin() string {
	for _, line := range f.chain {
		if line == "" {
			continue
		}
		first, _, _ := strings.Cut(line, ",")
		if origin, ok := clientip.Of(strings.TrimSpace(first)); ok {
			return origin
		}
	}
	return ""
}

// isPrivate takes a client as package clientip names it.
func isPrivate(client string) bool {
	text, _, _ := strings.Cut(client, "/")
	address, _ := netip.ParseAddr(text)
	return address.IsPrivate() || address.IsLoopback() || address.IsUnspecified() // the last is the network of ::1
}

func (f *clientFinder) warnings() (warnings []string) {
	if f.relayed > 0 {
		warnings = append(warnings, fmt.Sprintf("X-Forwarded-For was not believed in %s, the first from %s: if that is your balancer, name it in --trusted-proxies",
			counted(f.relayed, "request"), f.firstRelayer))
	}
	if f.unnamed > 0 {
		warnings = append(warnings, fmt.Sprintf("a trusted proxy is counted as the client of %s with no X-Forwarded-For: log that header", counted(f.unnamed, "request")))
	}
	allPrivate := !slices.ContainsFunc(f.clients, func(client string) bool { return !isPrivate(client) })
	if warnings == nil && f.requests >= manyRequests && len(f.clients) <= fewBalancers && allPrivate {
		warnings = append(warnings, fmt.Sprintf("every request is from %s: if that is a balancer, log X-Forwarded-For and use --trusted-proxies", someOf(f.clients)))
	}
	return warnings
}
