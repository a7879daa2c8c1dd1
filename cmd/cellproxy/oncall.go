package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/alecthomas/kong"

	"github.com/cellproxy/cellproxy/internal/certs"
	"github.com/cellproxy/cellproxy/internal/oncall"
	"github.com/cellproxy/cellproxy/internal/terminal"
)

// proxyAccess is how explain and the other on-call subcommands get in to a running proxy. The TLS flags read no
// variables, since the server's certificate is not its client's.
type proxyAccess struct {
	PasswordFile string        `placeholder:"FILE" help:"Holds the password, if --addr has none. Or set CELLPROXY_PASSWORD."`
	CA           string        `name:"ca" env:"-" placeholder:"FILE" help:"Trust this authority for a rediss:// address, and not the system's."`
	Cert         string        `env:"-" placeholder:"FILE" help:"Present this certificate to the proxy."`
	Key          string        `env:"-" placeholder:"FILE" help:"The key for --cert."`
	Wait         time.Duration `default:"3s" placeholder:"D" help:"The longest wait for an answer. Default: ${default}."`
}

func (a *proxyAccess) open(addr string) (*oncall.Proxy, error) {
	if a.Wait <= 0 {
		return nil, errors.New("--wait must be above 0")
	}
	password, err := readSecret(passwordVariable, "--password-file", a.PasswordFile)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := certs.Client(certs.Files{Cert: a.Cert, Key: a.Key, CA: a.CA}, slog.Default())
	if err != nil {
		return nil, err
	}
	return oncall.NewProxy(addr, oncall.Access{Password: password, TLS: tlsConfig, Wait: a.Wait})
}

// domainArguments name a proxy, and a domain of its rules.
type domainArguments struct {
	Addr   string `default:"127.0.0.1:6380" env:"CELLPROXY_LISTEN" placeholder:"ADDR" help:"The proxy: host:port, unix:PATH, or redis[s]://user:password@host:port/db. Default: ${default}."`
	Domain string `arg:"" help:"The domain of the rules."`
	proxyAccess
}

// ProvideProxy is how kong finds the argument of a subcommand's Run.
func (a *domainArguments) ProvideProxy() (*oncall.Proxy, error) { return a.open(a.Addr) }

// request is the domain and then the entries, as the proxy's commands take them.
func (a *domainArguments) request(entries []string) []string {
	return append([]string{a.Domain}, entries...)
}

// requestArguments name limits as CL.CHECK does.
type requestArguments struct {
	domainArguments
	Entries verbatim `arg:"" name:"name=value" help:"A descriptor's entries, as for CL.CHECK. AND starts another descriptor."`
}

// verbatim arguments keep their bytes, where kong would replace those that are not UTF-8.
type verbatim []string

// Decode implements kong.MapperValue.
func (v *verbatim) Decode(ctx *kong.DecodeContext) error {
	for _, token := range ctx.Scan.PopWhile(kong.Token.IsValue) {
		*v = append(*v, token.String())
	}
	return nil
}

type explainCommand struct {
	requestArguments
	JSON bool `env:"-" name:"json" help:"Print JSON."`
}

func (c *explainCommand) Run(proxy *oncall.Proxy) error {
	if !c.JSON {
		return printText(proxy.Explain(c.request(c.Entries)))
	}
	standings, err := proxy.Standings(c.request(c.Entries))
	if err != nil {
		return err
	}
	return terminal.JSON(os.Stdout, standings)
}

type resetCommand struct{ requestArguments }

func (c *resetCommand) Run(proxy *oncall.Proxy) error {
	return printText(proxy.Reset(c.request(c.Entries)))
}

type topCommand struct {
	Addr []string `default:"127.0.0.1:6380" env:"CELLPROXY_LISTEN" sep:"none" placeholder:"ADDR" help:"A proxy: host:port, unix:PATH, or redis[s]://user:password@host:port/db. Repeat it to merge several. Default: ${default}."`
	Once bool     `env:"-" help:"Print plain text once, as when the output is no terminal."`
	proxyAccess
}

func (c *topCommand) Run() error {
	var proxies []*oncall.Proxy
	for _, addr := range c.Addr {
		proxy, err := c.open(addr)
		if err != nil {
			return err
		}
		proxies = append(proxies, proxy)
	}
	if c.Once || !canRedraw(os.Stdout) {
		return printText(oncall.TopOnce(proxies))
	}
	return oncall.TopLive(proxies, os.Stdin, os.Stdout)
}

// printText prints what there is of an answer, and passes its error on.
func printText(text string, err error) error {
	_, printErr := fmt.Print(text)
	return errors.Join(err, printErr)
}
