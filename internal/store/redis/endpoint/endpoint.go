// Package endpoint reads the URL of a Redis, and says how to connect to it.
package endpoint

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An Endpoint is a parsed --upstream.
type Endpoint struct {
	Network, Addr string
	// Sentinel is set, in place of Addr, if the URL names a Sentinel's master.
	Sentinel *redis.FailoverOptions
	// User and Password are empty where the URL has none.
	User, Password string

	host string // as the URL has it
	// tls has a ServerName only if the settings give one. See TLSFor.
	tls *tls.Config
}

const addressForms = "use host:port, redis://host:port, rediss://host:port or unix:///path, and percent-escape a password"

// Parse reads a URL, with any TLS settings that add to it. Its errors never quote
// the URL, which may hold a password.
func Parse(text string, extra *tls.Config) (e Endpoint, err error) {
	u, err := parseURL(text)
	if err != nil {
		return e, err
	}
	var db int
	// go-redis's errors quote the URL's parts, so they are dropped.
	if u.Query().Has("master_name") {
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return e, errors.New("the upstream is not a Sentinel URL: use redis://host:port?master_name=NAME&addr=host:port, and percent-escape a password")
		}
		e, db = Endpoint{Network: "tcp", Sentinel: o, User: o.Username, Password: o.Password, tls: o.TLSConfig}, o.DB
	} else {
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return e, errors.New("the upstream has a scheme, path or option that Redis URLs do not: " + addressForms)
		}
		e, db = Endpoint{Network: o.Network, Addr: o.Addr, User: o.Username, Password: o.Password, tls: o.TLSConfig}, o.DB
	}
	switch {
	case db != 0:
		return e, fmt.Errorf("the upstream names database %d, but each client selects its own: remove the number", db)
	case e.tls == nil && extra != nil:
		return e, errors.New("there are TLS settings for the upstream, but its URL is not rediss://")
	case e.tls == nil:
		return e, nil
	}
	e.host, e.tls.ServerName = e.tls.ServerName, ""
	if extra != nil {
		unchecked := e.tls.InsecureSkipVerify
		e.tls = extra.Clone()
		e.tls.InsecureSkipVerify = e.tls.InsecureSkipVerify || unchecked
	}
	return e, nil
}

// ClientOptions reads the address of one server, in any form that an upstream may
// have. It gives no error, since one could quote a password.
func ClientOptions(text string) (options *redis.Options, ok bool) {
	u, err := parseURL(text)
	if err != nil {
		return nil, false
	}
	options, err = redis.ParseURL(u.String())
	return options, err == nil
}

// parseURL takes the forms that providers and other clients use, and returns the one that go-redis does.
func parseURL(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if path, ok := strings.CutPrefix(text, "unix:"); ok && !strings.HasPrefix(path, "//") {
		path, err := filepath.Abs(path)
		if err != nil {
			return nil, err
		}
		text = "unix://" + path
	}
	if serverList.MatchString(text) {
		return nil, errors.New("the upstream lists several servers: name one node of a cluster, whose others are found from it, " +
			"or for Sentinel use redis://host:port?master_name=NAME&addr=host:port")
	}
	if !strings.Contains(text, "://") {
		if _, _, err := net.SplitHostPort(text); err != nil {
			return nil, errors.New("the upstream has no port: " + addressForms)
		}
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	if err != nil || passwordLeaks(u) {
		return nil, errors.New("the upstream is not a URL: " + addressForms)
	}
	u.Scheme = strings.Replace(u.Scheme, "valkey", "redis", 1)

	// This is redis-py's word for go-redis's skip_verify.
	query := u.Query()
	if !query.Has("ssl_cert_reqs") {
		return u, nil
	}
	switch strings.TrimPrefix(strings.ToLower(query.Get("ssl_cert_reqs")), "cert_") {
	case "none":
		query.Set("skip_verify", "true")
	case "required", "optional": // a server always sends its certificate
	default:
		return nil, errors.New("the upstream's ssl_cert_reqs must be required or none")
	}
	if u.Scheme != "rediss" {
		return nil, errors.New("the upstream has ssl_cert_reqs, but does not use TLS: start it with rediss://")
	}
	query.Del("ssl_cert_reqs")
	u.RawQuery = query.Encode()
	return u, nil
}

// serverList matches a server, and then another after a comma, a semicolon or a space.
var serverList = regexp.MustCompile(`^(\w+://)?([^/?#@]*@)?[^/?#@,; ]+[,; ]+(\w+://\S*|[^/?#@]*([/?].*)?)$`)

// passwordLeaks reports whether an unescaped / ? or # has moved part of a password
// out of the user's part, to where it would be logged.
func passwordLeaks(u *url.URL) bool {
	if u.Scheme == "unix" {
		return u.Host != "" || u.Fragment != ""
	}
	for name := range u.Query() {
		if strings.Contains(name, "@") {
			return true
		}
	}
	return strings.Contains(u.Path+u.Fragment, "@")
}

// Is reports whether the endpoint plainly leads to a listener.
func (e *Endpoint) Is(listener net.Addr) bool {
	tcp, ok := listener.(*net.TCPAddr)
	host, port, err := net.SplitHostPort(e.Addr)
	if !ok || err != nil {
		return e.Addr == listener.String()
	}
	ip := net.ParseIP(host)
	if host == "localhost" {
		ip = net.IPv4(127, 0, 0, 1)
	}
	return port == strconv.Itoa(tcp.Port) && (ip.Equal(tcp.IP) || ip.IsLoopback() && tcp.IP.IsUnspecified())
}

// MasterName is the Sentinel's name for the master, or empty.
func (e *Endpoint) MasterName() string {
	if e.Sentinel == nil {
		return ""
	}
	return e.Sentinel.MasterName
}

// String describes the endpoint, without its credentials.
func (e *Endpoint) String() string {
	if e.Sentinel != nil {
		return fmt.Sprintf("master %s of the sentinels at %s", e.Sentinel.MasterName, strings.Join(e.Sentinel.SentinelAddrs, ", "))
	}
	return e.Addr
}
