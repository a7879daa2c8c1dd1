package proxy

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/door/httpproxy"
	"github.com/cellproxy/cellproxy/internal/rules"
)

// httpProxy is the door of that name. Its listener and server are nil where it is off.
type httpProxy struct {
	config   httpproxy.Config
	listener net.Listener
	server   *httpproxy.Server
}

// prepareHTTPProxy checks that door's settings, once the rules are loaded.
func (s *Server) prepareHTTPProxy() (err error) {
	c, door := &s.config, &s.httpProxy.config
	switch {
	case c.HTTPProxy == "" && (c.Backend != "" || c.Domain != "" || c.CORSOrigins != ""):
		return errors.New("--backend, --domain and --cors-origins are for the HTTP proxy: give it an address with --http-proxy")
	case c.HTTPProxy == "":
		return nil
	case c.Backend == "":
		return errors.New("--http-proxy has no application to pass requests to: name one with --backend, such as http://127.0.0.1:3000")
	}
	if door.Backend, err = httpproxy.NewBackend(c.Backend); err != nil {
		return err
	}
	if door.CORSOrigins, err = parseOrigins(c.CORSOrigins); err != nil {
		return err
	}
	door.Domain, err = chooseDomain(s.rules.Set(), c.Domain)
	return err
}

// chooseDomain takes the named domain, or with no name the only one that has sources.
func chooseDomain(set *rules.Set, name string) (string, error) {
	choices := slices.DeleteFunc(set.DomainNames(), func(domain string) bool { return !set.HasSources(domain) })
	switch {
	case len(choices) == 0:
		return "", errors.New(`--http-proxy needs rules that say where in a request each key is found: add sources to the file, such as "ip: client"`)
	case name == "" && len(choices) == 1:
		return choices[0], nil
	case !slices.Contains(choices, name):
		return "", fmt.Errorf("--http-proxy applies one domain that has sources: set --domain to one of %q", choices)
	}
	return name, nil
}

// parseOrigins takes a list with commas or spaces between, and spells each origin as browsers do.
func parseOrigins(list string) (origins []string, err error) {
	for text := range strings.FieldsSeq(strings.ReplaceAll(list, ",", " ")) {
		origin := strings.ToLower(strings.TrimSuffix(text, "/"))
		u, err := url.Parse(origin)
		if origin != "*" && (err != nil || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*")) {
			return nil, fmt.Errorf("--cors-origins has %q: write origins, such as https://app.example, or * alone for all", text)
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

// refuseHTTPLoop catches a backend to which each request would go round without end.
func (s *Server) refuseHTTPLoop() error {
	if door := &s.httpProxy; door.listener != nil && door.config.Backend.Is(door.listener.Addr()) {
		return fmt.Errorf("the backend is --http-proxy's own address, %s: give --backend the application's", door.listener.Addr())
	}
	return nil
}

func (s *Server) startHTTPProxy(maxClients int) {
	c, door := &s.config, &s.httpProxy
	config := door.config
	config.Rules, config.Engine, config.Identity = s.rules, &s.engine, s.ownIdentity
	config.TLS, config.TrustedProxies, config.MaxClients = c.TLS, s.trustedProxies, maxClients
	config.Metrics, config.WarnRarely = s.metrics, s.clients.WarnRarely
	door.server = httpproxy.Start(config, door.listener)
	c.Log.Info("proxying HTTP", "addr", s.HTTPProxyAddr().String(), "backend", c.Backend, "domain", config.Domain, "max_clients", maxClients)
}

// warnOfUnseenResponses names a rule that this server can apply only in part, if there is one.
func (s *Server) warnOfUnseenResponses() {
	c := &s.config
	for _, rule := range s.rules.Set().Rules() {
		onlyProxied := rule.Domain == s.httpProxy.config.Domain && !c.answersGateways()
		if rule.NeedsResponse() && !onlyProxied {
			c.Log.Warn("only --http-proxy sees responses: other doors charge each cost's before, and skip concurrent limits", "first", rule.Place())
			return
		}
	}
}

// HTTPProxyAddr is where the HTTP proxy listens, or nil.
func (s *Server) HTTPProxyAddr() net.Addr { return addrOf(s.httpProxy.listener) }
