package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"errors"
	"net/netip"
	"strings"

	"github.com/cellproxy/cellproxy/internal/clientip"
)

var (
	errProtected = errors.New("cellproxy is in protected mode: to serve another host, give it a token with CELLPROXY_TOKEN or --token-file, " +
		"require client certificates with --tls-client-ca, or, on a network that you trust, start it with --unprotected")
	errToken = errors.New(`cellproxy's token is missing or wrong: send it as "Authorization: Bearer TOKEN"`)
)

// admit decides whether to serve a peer. state is nil without TLS, and token is what the peer presents.
func (s *Server) admit(peer string, state *tls.ConnectionState, token string) error {
	hasCertificate := state != nil && len(state.VerifiedChains) > 0
	if hasCertificate || isLocal(peer) || s.isToken(token) {
		return nil
	}
	err := errToken
	if s.Token == "" {
		if s.Unprotected {
			return nil
		}
		err = errProtected
	}
	s.Metrics.ClientsClosed.WithLabelValues("protected_mode").Inc()
	s.WarnRarely("gateway_protected", "refused a gateway", "addr", peer, "cause", err)
	return err
}

// isLocal is true on loopback, and on a Unix socket, whose peer has no such address.
func isLocal(peer string) bool {
	if peer == "" || peer == "@" {
		return true
	}
	address, err := netip.ParseAddrPort(peer)
	return err == nil && clientip.IsLocal(address.Addr())
}

// isToken takes the same time however much of a guess is right.
func (s *Server) isToken(token string) bool {
	if s.Token == "" || token == "" {
		return false
	}
	given, want := sha256.Sum256([]byte(token)), sha256.Sum256([]byte(s.Token))
	return subtle.ConstantTimeCompare(given[:], want[:]) == 1
}

// bearer returns the token in the first of an Authorization header's values, if any.
func bearer(values []string) string {
	if len(values) == 0 {
		return ""
	}
	scheme, token, _ := strings.Cut(values[0], " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
