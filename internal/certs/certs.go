// Package certs makes TLS configurations from PEM files, and picks up renewed ones.
package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// recheck is how often, at most, a handshake looks at the files again.
const recheck = 500 * time.Millisecond

// Files names a certificate with its key, and the authorities to trust. Any may be empty.
type Files struct{ Cert, Key, CA string }

// Server returns the configuration for clients, or nil if no file is named.
// With a CA, clients must present a certificate from it.
func Server(files Files, log *slog.Logger) (*tls.Config, error) {
	if files == (Files{}) {
		return nil, nil
	}
	if files.Cert == "" {
		return nil, errors.New("TLS for clients needs both --tls-cert and --tls-key")
	}
	s, err := open(files, log)
	if err != nil {
		return nil, err
	}
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return s.current(), nil }}, nil
}

// Client returns the configuration for Redis, or nil if no file is named. The
// certificate is renewed; the authorities are read once.
func Client(files Files, log *slog.Logger) (*tls.Config, error) {
	if files == (Files{}) {
		return nil, nil
	}
	s, err := open(files, log)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{RootCAs: s.config.ClientCAs, MinVersion: tls.VersionTLS12}
	if files.Cert != "" {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &s.current().Certificates[0], nil
		}
	}
	return config, nil
}

// A source is the files as they last made sense.
type source struct {
	files Files
	log   *slog.Logger

	mu      sync.Mutex
	config  *tls.Config
	content []byte // of the files, when they were last read
	checked time.Time
}

func open(files Files, log *slog.Logger) (*source, error) {
	if (files.Cert == "") != (files.Key == "") {
		return nil, fmt.Errorf("%s%s: a TLS certificate and its key go together: name both", files.Cert, files.Key)
	}
	s := &source{files: files, log: log, checked: time.Now()}
	_, err := s.load()
	return s, err
}

func (s *source) current() *tls.Config {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.checked) < recheck {
		return s.config
	}
	s.checked = time.Now()
	switch changed, err := s.load(); {
	case changed && err != nil:
		s.log.Warn("keeping the old TLS certificate", "cause", err)
	case changed:
		s.log.Info("loaded a renewed TLS certificate", "file", s.files.Cert)
	}
	return s.config
}

func (s *source) load() (changed bool, err error) {
	var pems [3][]byte
	for i, name := range []string{s.files.Cert, s.files.Key, s.files.CA} {
		if name != "" && err == nil {
			pems[i], err = os.ReadFile(name)
		}
	}
	content := bytes.Join(pems[:], []byte{0})
	changed, s.content = !bytes.Equal(content, s.content), content
	if !changed || err != nil {
		return changed, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.files.Cert != "" {
		pair, err := tls.X509KeyPair(pems[0], pems[1])
		if err != nil {
			return true, fmt.Errorf("%s and %s are not a certificate and its key, in PEM: %w", s.files.Cert, s.files.Key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if s.files.CA != "" {
		config.ClientCAs, config.ClientAuth = x509.NewCertPool(), tls.RequireAndVerifyClientCert
		if !config.ClientCAs.AppendCertsFromPEM(pems[2]) {
			return true, fmt.Errorf("%s holds no certificate: give the authority's, in PEM", s.files.CA)
		}
	}
	s.config = config
	return true, nil
}
