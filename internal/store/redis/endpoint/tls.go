package endpoint

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
)

// Secure reports whether connections use TLS.
func (e *Endpoint) Secure() bool { return e.tls != nil }

// Unverified reports whether connections use TLS, and accept any certificate.
func (e *Endpoint) Unverified() bool { return e.Secure() && e.tls.InsecureSkipVerify }

// TLSFor returns the configuration for one server, by its addresses, or nil without TLS. A node or a
// sentinel may have a certificate for its own name, for the URL's, or for the one that the settings give.
func (e *Endpoint) TLSFor(addrs ...string) *tls.Config {
	if !e.Secure() {
		return nil
	}
	names := []string{e.tls.ServerName}
	for _, addr := range addrs {
		host, _, _ := net.SplitHostPort(addr)
		names = append(names, host)
	}
	names = slices.DeleteFunc(append(names, e.host), func(name string) bool { return name == "" })
	config := e.tls.Clone()
	// The handshake can tell the server one name, and no address.
	config.ServerName = names[max(0, slices.IndexFunc(names, func(name string) bool { return net.ParseIP(name) == nil }))]
	if config.InsecureSkipVerify {
		return config
	}
	config.InsecureSkipVerify = true // crypto/tls can check only one name, so the check is made here
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := verify(state.PeerCertificates, e.tls.RootCAs, names); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		if e.tls.VerifyConnection != nil {
			return e.tls.VerifyConnection(state)
		}
		return nil
	}
	return config
}

// verify checks a server's chain, for the first of the names that it has.
func verify(chain []*x509.Certificate, roots *x509.CertPool, names []string) error {
	has := func(name string) bool { return chain[0].VerifyHostname(name) == nil }
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool(), DNSName: names[max(0, slices.IndexFunc(names, has))]}
	for _, cert := range chain[1:] {
		options.Intermediates.AddCert(cert)
	}
	_, err := chain[0].Verify(options)
	return err
}
