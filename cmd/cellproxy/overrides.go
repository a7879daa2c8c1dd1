package main

import (
	"fmt"
	"os"

	"github.com/cellproxy/cellproxy/internal/oncall"
	"github.com/cellproxy/cellproxy/internal/terminal"
)

// The proxy checks the values of these flags, so that they mean just what its commands' options do.
// A flag that is given with an empty value is passed on, and refused, in case a script's variable was unset.

// options are a command's, as the proxy takes them.
type options []string

func (o options) with(keyword string, value *string) options {
	if value == nil {
		return o
	}
	return append(o, keyword, *value)
}

type overrideCommand struct {
	descriptorArguments
	Limit     *string `env:"-" placeholder:"NAME" help:"Which entry of rate_limits, where the descriptor has several."`
	Count     *string `env:"-" placeholder:"N" help:"In place of the rule's requests_per_unit."`
	Burst     *string `env:"-" placeholder:"N" help:"In place of a gcra rule's burst."`
	Zone      *string `env:"-" placeholder:"ZONE" help:"In place of a calendar rule's zone."`
	Since     *string `env:"-" placeholder:"DATE" help:"In place of a calendar rule's since, such as a billing day: yyyy-mm-dd."`
	Unlimited bool    `env:"-" help:"Take the limit off."`
	For       *string `env:"-" placeholder:"D" help:"For how long, such as 30m, 12h or 7d. By default, until it is lifted."`
	Note      *string `env:"-" placeholder:"TEXT" help:"Why, for whoever finds it later."`
}

func (c *overrideCommand) Run(proxy *oncall.Proxy) error {
	given := options{}.with("LIMIT", c.Limit).with("COUNT", c.Count).with("BURST", c.Burst).with("ZONE", c.Zone).with("SINCE", c.Since).
		with("FOR", c.For).with("NOTE", c.Note)
	if c.Unlimited {
		given = append(given, "UNLIMITED")
	}
	return printText(proxy.Set("CL.OVERRIDE", c.request(c.Entries), given))
}

type banCommand struct {
	descriptorArguments
	For  string  `env:"-" required:"" placeholder:"D" help:"For how long, such as 30m, 12h or 7d."`
	Note *string `env:"-" placeholder:"TEXT" help:"Why, for whoever finds it later."`
}

func (c *banCommand) Run(proxy *oncall.Proxy) error {
	return printText(proxy.Set("CL.BAN", c.request(c.Entries), options{"FOR", c.For}.with("NOTE", c.Note)))
}

type liftCommand struct {
	descriptorArguments
	Limit *string `env:"-" placeholder:"NAME" help:"Lift only the override of this entry of rate_limits."`
}

func (c *liftCommand) Run(proxy *oncall.Proxy) error {
	return printText(proxy.Lift(c.request(c.Entries), options{}.with("LIMIT", c.Limit)))
}

type descriptorArguments struct {
	domainArguments
	Entries verbatim `arg:"" name:"name=value" help:"A descriptor's entries, as for CL.CHECK."`
}

// listingArguments are those of the subcommands that read a whole domain.
type listingArguments struct {
	domainArguments
	JSON bool `env:"-" name:"json" xor:"format" help:"Print JSON."`
	CSV  bool `env:"-" name:"csv" xor:"format" help:"Print CSV."`
}

func (a *listingArguments) list(read func(*oncall.Progress) (oncall.Listing, error)) error {
	progress := new(oncall.Progress)
	stop := showProgress(progress, os.Stderr, canRedraw(os.Stderr))
	listing, err := read(progress)
	stop()
	switch {
	case err != nil:
		return err
	case a.JSON:
		return terminal.JSON(os.Stdout, listing)
	case a.CSV:
		return terminal.CSV(os.Stdout, listing.Rows())
	}
	_, err = fmt.Print(listing.Text())
	return err
}

type overridesCommand struct{ listingArguments }

func (c *overridesCommand) Run(proxy *oncall.Proxy) error {
	return c.list(func(progress *oncall.Progress) (oncall.Listing, error) {
		return proxy.Overrides(c.Domain, progress)
	})
}

type usageCommand struct {
	listingArguments
	Over *string `env:"-" placeholder:"PERCENT" help:"Only counters that have used at least this much of their limit, such as 80%."`
}

func (c *usageCommand) Run(proxy *oncall.Proxy) error {
	return c.list(func(progress *oncall.Progress) (oncall.Listing, error) {
		return proxy.Usage(c.Domain, options{}.with("OVER", c.Over), progress)
	})
}
