package envoy

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/certs"
)

// Redis is the store, in the terms of --upstream.
type Redis struct {
	URL string
	// Seeds are more nodes of a cluster, to try if the URL's is down at start-up.
	Seeds []string
	TLS   *tls.Config
	// Timeout is 0 if it is not set.
	Timeout time.Duration
}

func (v *variables) redis(log *slog.Logger) Redis {
	kind, socket := strings.ToLower(v.text("REDIS_TYPE", "single")), strings.ToLower(v.text("REDIS_SOCKET_TYPE", "unix"))
	servers := strings.Split(v.text("REDIS_URL", "/var/run/nutcracker/ratelimit.sock"), ",")
	for i := range servers {
		servers[i] = strings.TrimSpace(servers[i])
	}
	r := Redis{Timeout: v.duration("REDIS_TIMEOUT", 0)}
	u := &url.URL{Scheme: "redis"}
	switch {
	case kind == "sentinel":
		v.sentinels(u, servers)
	case kind == "cluster":
		u = v.server(servers[0])
		for _, server := range servers[1:] {
			r.Seeds = append(r.Seeds, v.server(server).Host)
		}
	case kind != "single":
		v.fail("REDIS_TYPE is %q: use single, sentinel or cluster", kind)
	case len(servers) > 1:
		v.fail("REDIS_URL lists several servers: set REDIS_TYPE to cluster or sentinel")
	case socket == "unix" && !strings.Contains(servers[0], ":"):
		u.Scheme = "unix"
		u.Path, _ = filepath.Abs(servers[0]) // with no working folder, connecting reports the path
	default:
		u = v.server(servers[0])
	}
	if kind != "sentinel" {
		u.User = cmp.Or(userinfo(v.secret("REDIS_AUTH")), u.User)
	}
	if v.flag("REDIS_TLS", false) || u.Scheme == "rediss" {
		if u.Scheme == "unix" {
			v.fail("REDIS_TLS is true, but REDIS_URL is a Unix socket: give host:port, with REDIS_SOCKET_TYPE=tcp")
		}
		u.Scheme, r.TLS = "rediss", v.redisTLS(log)
	}
	r.URL = u.String()
	return r
}

// server reads host:port, or a URL. Its error leaves out the text, which may hold a password.
func (v *variables) server(text string) *url.URL {
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	if err == nil {
		_, _, err = net.SplitHostPort(u.Host)
	}
	if err != nil {
		v.fail("REDIS_URL has a server that is not host:port: write one such as redis:6379")
		return new(url.URL)
	}
	if database := strings.Trim(u.Path, "/"); database != "" && database != "0" {
		v.fail("REDIS_URL names a database, but cellproxy uses database 0: remove it, and keep deployments apart with CACHE_KEY_PREFIX")
	}
	return &url.URL{Scheme: u.Scheme, User: u.User, Host: u.Host}
}

// sentinels fills in go-redis's form, where the user before the host is the sentinels'.
func (v *variables) sentinels(u *url.URL, servers []string) {
	if len(servers) < 2 {
		v.fail("REDIS_URL has no sentinel: write the master's name and then the sentinels, as in mymaster,host1:26379,host2:26379")
		return
	}
	u.Host, u.User = v.server(servers[1]).Host, userinfo(v.secret("REDIS_SENTINEL_AUTH"))
	query := url.Values{"master_name": {servers[0]}}
	for _, server := range servers[2:] {
		query.Add("addr", v.server(server).Host)
	}
	if own := userinfo(v.secret("REDIS_AUTH")); own != nil {
		password, _ := own.Password()
		query.Set("username", own.Username())
		query.Set("password", password)
	}
	u.RawQuery = query.Encode()
}

// userinfo reads "password" or "user:password".
func userinfo(auth string) *url.Userinfo {
	if auth == "" {
		return nil
	}
	if user, password, found := strings.Cut(auth, ":"); found {
		return url.UserPassword(user, password)
	}
	return url.UserPassword("", auth)
}

func (v *variables) redisTLS(log *slog.Logger) *tls.Config {
	files := certs.Files{Cert: v.text("REDIS_TLS_CLIENT_CERT", ""), Key: v.text("REDIS_TLS_CLIENT_KEY", ""), CA: v.text("REDIS_TLS_CACERT", "")}
	config, err := certs.Client(files, log)
	if err != nil {
		v.fail("TLS for Redis: %w", err)
	}
	if !v.flag("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", false) {
		return config
	}
	// The chain is still checked.
	config = cmp.Or(config, new(tls.Config))
	roots := config.RootCAs
	config.InsecureSkipVerify = true
	config.VerifyConnection = func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(cert)
		}
		_, err := state.PeerCertificates[0].Verify(options)
		return err
	}
	return config
}
