package upstream

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An address is a parsed --upstream.
type address struct {
	network, addr string
	tls           *tls.Config
	own           Credentials // for housekeeping, and never lent
	sentinel      *redis.FailoverOptions
}

const addressForms = "use host:port, redis://host:port, rediss://host:port or unix:///path, and percent-escape a password"

// parseAddress never quotes its input, which may hold a password.
func parseAddress(text string, extra *tls.Config) (a address, err error) {
	if !strings.Contains(text, "://") {
		if _, _, err := net.SplitHostPort(text); err != nil {
			return a, errors.New("the upstream has no port: " + addressForms)
		}
		text = "redis://" + text
	}
	u, err := url.Parse(text)
	// An unescaped / ? or # in a password moves the rest of it out of the user's part.
	if err != nil || u.User == nil && strings.Contains(text, "@") && u.Scheme != "unix" && !u.Query().Has("password") {
		return a, errors.New("the upstream is not a URL: " + addressForms)
	}
	var db int
	if u.Query().Has("master_name") {
		o, err := redis.ParseFailoverURL(text)
		if err != nil {
			return a, fmt.Errorf("the upstream is not a Sentinel URL: %w", err)
		}
		a, db = address{network: "tcp", tls: o.TLSConfig, own: credentials(o.Username, o.Password), sentinel: o}, o.DB
	} else {
		o, err := redis.ParseURL(text)
		if err != nil {
			return a, fmt.Errorf("the upstream is not a Redis URL (%w): %s", err, addressForms)
		}
		a, db = address{network: o.Network, addr: o.Addr, tls: o.TLSConfig, own: credentials(o.Username, o.Password)}, o.DB
	}
	if db != 0 {
		return a, fmt.Errorf("the upstream names database %d, but each client selects its own: remove the number", db)
	}
	if extra != nil {
		if a.tls == nil {
			return a, errors.New("there are TLS settings for the upstream, but its URL is not rediss://")
		}
		merged := extra.Clone()
		if merged.ServerName == "" {
			merged.ServerName = a.tls.ServerName
		}
		merged.InsecureSkipVerify = merged.InsecureSkipVerify || a.tls.InsecureSkipVerify
		a.tls = merged
	}
	return a, nil
}

func credentials(user, password string) Credentials {
	switch {
	case user == "" && password == "":
		return Credentials{}
	case user == "":
		user = DefaultUser
	}
	return Credentials{Given: true, User: user, Password: password}
}

func (a *address) String() string {
	if a.sentinel != nil {
		return fmt.Sprintf("master %s of the sentinels at %s", a.sentinel.MasterName, strings.Join(a.sentinel.SentinelAddrs, ", "))
	}
	return a.addr
}
