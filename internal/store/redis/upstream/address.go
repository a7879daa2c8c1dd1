package upstream

import (
	"cmp"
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

	"github.com/cellproxy/cellproxy/internal/engine"
)

// An address is a parsed --upstream.
type address struct {
	network, addr string
	host          string // as the URL has it
	user          string
	own           engine.Credentials
	// tls has a ServerName only if the settings give one. See tlsFor.
	tls      *tls.Config
	sentinel *redis.FailoverOptions
}

const addressForms = "use host:port, redis://host:port, rediss://host:port or unix:///path, and percent-escape a password"

// parseAddress never quotes its input, which may hold a password.
func parseAddress(text string, extra *tls.Config) (a address, err error) {
	u, err := parseURL(text)
	if err != nil {
		return a, err
	}
	var db int
	var password string
	// go-redis's errors quote the URL's parts, so they are dropped.
	if u.Query().Has("master_name") {
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return a, errors.New("the upstream is not a Sentinel URL: use redis://host:port?master_name=NAME&addr=host:port, and percent-escape a password")
		}
		a, db, password = address{network: "tcp", user: o.Username, tls: o.TLSConfig, sentinel: o}, o.DB, o.Password
	} else {
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return a, errors.New("the upstream has a scheme, path or option that Redis URLs do not: " + addressForms)
		}
		a, db, password = address{network: o.Network, addr: o.Addr, user: o.Username, tls: o.TLSConfig}, o.DB, o.Password
	}
	a.own = credentials(a.user, password)
	switch {
	case db != 0:
		return a, fmt.Errorf("the upstream names database %d, but each client selects its own: remove the number", db)
	case a.tls == nil && extra != nil:
		return a, errors.New("there are TLS settings for the upstream, but its URL is not rediss://")
	case a.tls == nil:
		return a, nil
	}
	a.host, a.tls.ServerName = a.tls.ServerName, ""
	if extra != nil {
		unchecked := a.tls.InsecureSkipVerify
		a.tls = extra.Clone()
		a.tls.InsecureSkipVerify = a.tls.InsecureSkipVerify || unchecked
	}
	return a, nil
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
	if err != nil || spilled(u) {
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

// spilled reports whether an unescaped / ? or # has moved part of a password
// out of the user's part, to where it would be logged.
func spilled(u *url.URL) bool {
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

// Is reports whether the upstream's address plainly leads to a listener's.
func (u *Upstream) Is(listener net.Addr) bool {
	tcp, ok := listener.(*net.TCPAddr)
	host, port, err := net.SplitHostPort(u.address.addr)
	if !ok || err != nil {
		return u.address.addr == listener.String()
	}
	ip := net.ParseIP(host)
	if host == "localhost" {
		ip = net.IPv4(127, 0, 0, 1)
	}
	return port == strconv.Itoa(tcp.Port) && (ip.Equal(tcp.IP) || ip.IsLoopback() && tcp.IP.IsUnspecified())
}

func credentials(user, password string) engine.Credentials {
	if user == "" && password == "" {
		return engine.Credentials{}
	}
	return engine.Credentials{Given: true, User: cmp.Or(user, engine.DefaultUser), Password: password}
}

func (a *address) String() string {
	if a.sentinel != nil {
		return fmt.Sprintf("master %s of the sentinels at %s", a.sentinel.MasterName, strings.Join(a.sentinel.SentinelAddrs, ", "))
	}
	return a.addr
}
