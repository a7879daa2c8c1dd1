// Package oncall is the terminal's side of the on-call commands, such as CL.EXPLAIN: it
// asks running proxies, and lays out their answers.
package oncall

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/cellproxy/cellproxy/internal/store/redis/endpoint"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
	"github.com/cellproxy/cellproxy/internal/terminal"
)

// Access is what a client needs besides an address.
type Access struct {
	// Password is for an address that has none.
	Password string
	// TLS adds to what a rediss:// address implies. It may be nil.
	TLS *tls.Config
	// Wait is the longest wait for an answer.
	Wait time.Duration
}

// A Proxy is a client of one cellproxy. It connects when it is first asked, and stays connected until the process ends.
type Proxy struct {
	// name is the address, with no credentials.
	name string
	// caller says whose keys it sees, such as "user app, database 0".
	caller string

	client *redis.Client
	wait   time.Duration
}

// NewProxy takes host:port, unix:PATH or a Redis URL.
func NewProxy(addr string, access Access) (*Proxy, error) {
	o, ok := endpoint.ClientOptions(addr)
	if !ok {
		return nil, errors.New("--addr is not the address of one server: use host:port, unix:PATH, " +
			"redis://user:password@host:port/db or rediss://..., and percent-escape a password")
	}
	if access.TLS != nil {
		if o.TLSConfig == nil {
			return nil, errors.New("there are TLS settings, but --addr is not a rediss:// URL")
		}
		implied := o.TLSConfig
		o.TLSConfig = access.TLS.Clone()
		o.TLSConfig.ServerName, o.TLSConfig.InsecureSkipVerify = implied.ServerName, implied.InsecureSkipVerify
	}
	o.Password = cmp.Or(o.Password, access.Password)
	if o.Username != "" && o.Password == "" {
		// go-redis would not sign in at all, and so would show the default user's keys.
		o.Password = "none"
	}
	// A reset whose reply was lost must not be sent again.
	o.MaxRetries, o.DialerRetries = -1, 1
	o.Protocol, o.DisableIdentity, o.ContextTimeoutEnabled = 2, true, true
	o.DialTimeout, o.ReadTimeout = access.Wait, access.Wait
	return &Proxy{
		name:   printable(o.Addr),
		caller: fmt.Sprintf("user %s, database %d", printable(cmp.Or(o.Username, "default")), o.DB),
		client: redis.NewClient(o), wait: access.Wait,
	}, nil
}

// ask sends a command. Its error is fit for a terminal.
func (p *Proxy) ask(command string, args ...string) (value, error) {
	ctx, cancel := context.WithTimeout(context.Background(), p.wait)
	defer cancel()
	request := []any{command}
	for _, arg := range args {
		request = append(request, arg)
	}
	reply, err := p.client.Do(ctx, request...).Result()
	if err != nil {
		return value{}, errors.New(p.name + ": " + terminal.Safe(err.Error()) + remedy(err))
	}
	return value{reply}, nil
}

func remedy(err error) string {
	if _, isReply := errors.AsType[redis.Error](err); !isReply {
		return ": check that cellproxy listens at --addr, and use rediss:// if it has TLS"
	}
	switch reply := rediserr.Reply(err.Error()); {
	case rediserr.BadCredentials(reply):
		return " Give --addr redis://USER@HOST:PORT, and the password in CELLPROXY_PASSWORD or --password-file."
	case rediserr.UnknownCommand(reply):
		return ": give --addr the address of cellproxy, not of Redis, and check its version"
	case strings.HasPrefix(string(reply), "NOPERM"):
		return ": sign in as a user who may use these keys"
	}
	return ""
}

func (p *Proxy) errMalformed(command string) error {
	return fmt.Errorf("%s: the reply to %s has the wrong form: check that this is cellproxy", p.name, command)
}

// A value is a reply as go-redis gives it. A part of the wrong type reads as empty.
type value struct{ reply any }

func (v value) text() string {
	text, _ := v.reply.(string)
	return text
}

func (v value) number() int64 {
	n, _ := v.reply.(int64)
	return n
}

// optional is nil for a field that is absent.
func (v value) optional() *int64 {
	if v.reply == nil {
		return nil
	}
	return new(v.number())
}

func (v value) texts() (texts []string) {
	for _, item := range v.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (v value) items() (items []value) {
	list, _ := v.reply.([]any)
	for _, item := range list {
		items = append(items, value{item})
	}
	return items
}

// fields reads a map, which RESP2 sends as a flat list.
func (v value) fields() map[string]value {
	fields, items := map[string]value{}, v.items()
	for i := 0; i+1 < len(items); i += 2 {
		fields[items[i].text()] = items[i+1]
	}
	return fields
}
