package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
	"github.com/cellproxy/cellproxy/internal/clientip"
	"github.com/cellproxy/cellproxy/internal/door/replay"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/terminal"
)

type replayCommand struct {
	Logs           []string `arg:"" optional:"" name:"log" help:"Servers' access logs, JSON Lines or CSV, plain or gzip, in any order. With none, or with -, standard input."`
	Rules          string   `required:"" placeholder:"PATH" help:"The rules to try: a YAML file, or a folder of them."`
	Against        string   `env:"-" placeholder:"PATH" help:"Today's rules, to show who would be newly denied or newly allowed."`
	Domain         string   `env:"-" placeholder:"NAME" help:"The domain to replay, if the rules have several."`
	MergeDomains   bool     `help:"Let one domain span several files, as for serve."`
	Column         []string `env:"-" sep:"none" placeholder:"NAME=COLUMN" help:"Where a key, a cost or time is in the log. A cost may be a sum, as in tokens=input+output. Repeat it for each."`
	Pattern        string   `env:"-" placeholder:"REGEXP" help:"Read each line by this regular expression, whose named groups are its columns."`
	TrustedProxies string   `placeholder:"CIDR,..." help:"The balancers whose X-Forwarded-For names the client. Default: none."`
	JSON           bool     `env:"-" name:"json" help:"Print the report as JSON."`
	HTML           string   `env:"-" name:"html" placeholder:"FILE" help:"Also write the report as a page, with charts."`
}

func (c *replayCommand) Run() (err error) {
	options := rules.Options{MergeDomains: c.MergeDomains, ForGateway: true}
	config := replay.Config{Domain: c.Domain, Columns: c.Column}
	if config.TrustedProxies, err = clientip.ParseTrusted(c.TrustedProxies); err != nil {
		return err
	}
	if config.Pattern, err = c.compilePattern(); err != nil {
		return err
	}
	if config.Rules, err = loadRules(options, c.Rules); err != nil {
		return err
	}
	if c.Against != "" {
		if config.Against, err = loadRules(options, c.Against); err != nil {
			return err
		}
	}
	if err := c.checkPagePath(); err != nil {
		return err
	}
	logs, err := openLogs(c.Logs)
	if err != nil {
		return err
	}
	progress := &replayProgress{size: totalSize(logs)}
	config.Progress = progress.deciding
	for _, log := range logs {
		config.Logs = append(config.Logs, accesslog.Log{Name: log.name, Reader: progress.counting(log.file)})
	}
	stop := showProgress(progress, os.Stderr, canRedraw(os.Stderr))
	report, err := replay.Run(config)
	stop()
	if err != nil {
		return err
	}
	// The page comes first, since a pipe that closes early ends the process.
	return errors.Join(c.writePage(report), c.print(report))
}

// compilePattern returns nil if there is no --pattern.
func (c *replayCommand) compilePattern() (*regexp.Regexp, error) {
	if c.Pattern == "" {
		return nil, nil
	}
	const example = `'^(?<time>\S+) (?<user>\S+)'`
	pattern, err := regexp.Compile(c.Pattern)
	if err != nil {
		return nil, fmt.Errorf("--pattern: %w: use Go's syntax, as in %s", err, example)
	}
	if strings.Join(pattern.SubexpNames(), "") == "" {
		return nil, errors.New("--pattern has no named group: name the time and each key, as in " + example)
	}
	return pattern, nil
}

// checkPagePath runs before a long replay, and keeps "--html *.log" from replacing a log.
func (c *replayCommand) checkPagePath() error {
	if c.HTML == "" {
		return nil
	}
	if folder, err := os.Stat(filepath.Dir(c.HTML)); err != nil || !folder.IsDir() {
		return fmt.Errorf("--html: there is no folder %s: make it, or choose another", filepath.Dir(c.HTML))
	}
	info, err := os.Stat(c.HTML)
	namedAsPage := slices.Contains([]string{".html", ".htm"}, strings.ToLower(filepath.Ext(c.HTML)))
	switch {
	case err != nil:
		return nil
	case info.IsDir():
		return fmt.Errorf("--html: %s is a folder: name a file, such as report.html", c.HTML)
	case info.Size() > 0 && !namedAsPage:
		return fmt.Errorf("--html would replace %s, which is not named as a page is: use a name that ends in .html", c.HTML)
	}
	return nil
}

func (c *replayCommand) writePage(report *replay.Report) error {
	if c.HTML == "" {
		return nil
	}
	var page bytes.Buffer
	if err := report.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(c.HTML, page.Bytes(), 0o666)
}

func (c *replayCommand) print(report *replay.Report) error {
	if c.JSON {
		return terminal.JSON(os.Stdout, report)
	}
	return report.WriteText(os.Stdout)
}
