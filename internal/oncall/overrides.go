package oncall

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Set sends CL.OVERRIDE or CL.BAN, and returns how the descriptor then stands. request is a domain and then entries.
func (p *Proxy) Set(command string, request, options []string) (string, error) {
	if err := checkEntries(request[1:]); err != nil {
		return "", err
	}
	if _, err := p.ask(command, slices.Concat(request, options)...); err != nil {
		return "", err
	}
	standing, err := p.Explain(request)
	if err != nil { // the user may have no right to the counters
		return "Done.\n", nil //nolint:nilerr
	}
	return standing, nil
}

// checkEntries refuses what the proxy would take for an option.
func checkEntries(entries []string) error {
	if i := slices.IndexFunc(entries, func(entry string) bool { return !strings.Contains(entry, "=") }); i >= 0 {
		return fmt.Errorf("%s is no name=value: give the entries of one descriptor, and options as flags, such as --for 1h", printable(entries[i]))
	}
	return nil
}

// Lift removes a descriptor's overrides and bans, and says how many there were.
func (p *Proxy) Lift(request, options []string) (string, error) {
	if err := checkEntries(request[1:]); err != nil {
		return "", err
	}
	reply, err := p.ask("CL.LIFT", slices.Concat(request, options)...)
	if err != nil {
		return "", err
	}
	text := fmt.Sprintf("Lifted %d.\n", reply.number())
	if reply.number() == 0 {
		text = "There was no override or ban with just those entries.\n"
	}
	// A wider ban, such as one on a network, may still hold.
	standings, _ := p.Standings(request)
	for _, s := range standings {
		if s.isBan() {
			text += s.describeRecord()
		}
	}
	return text, nil
}

// A record is the part of an answer that is about an override or a ban.
type record struct {
	Kind string `json:"kind,omitempty"`
	Note string `json:"note,omitempty"`
	// Until is zero for an override that lasts until it is lifted.
	Until time.Time `json:"until,omitzero"`
}

func recordOf(f map[string]value) record {
	r := record{Kind: f["kind"].text(), Note: f["note"].text()}
	if until := f["until"].number(); until != 0 {
		r.Until = time.UnixMilli(until).UTC()
	}
	return r
}

func (r *record) isBan() bool { return r.Kind != "" && r.Kind != "override" }

func (r *record) until() string {
	if r.Until.IsZero() {
		return ""
	}
	return r.Until.Format(time.RFC3339)
}

// An override is one of CL.OVERRIDES's maps.
type override struct {
	Descriptor []string `json:"descriptor"`
	record
	Limit     string `json:"limit,omitempty"`
	Count     *int64 `json:"count,omitempty"`
	Burst     *int64 `json:"burst,omitempty"`
	Zone      string `json:"zone,omitempty"`
	Since     string `json:"since,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
	Idle      string `json:"idle,omitempty"`
}

// Overrides returns a domain's overrides and bans, in the order of their kinds and descriptors.
func (p *Proxy) Overrides(domain string, progress *Progress) (Listing, error) {
	all := overrides{}
	err := p.readPages(progress, "CL.OVERRIDES", domain, nil, func(f map[string]value) {
		all = append(all, override{
			Descriptor: f["descriptor"].texts(), record: recordOf(f), Limit: f["limit"].text(),
			Count: f["count"].optional(), Burst: f["burst"].optional(), Zone: f["zone"].text(), Since: f["since"].text(),
			Unlimited: f["unlimited"].number() == 1, Idle: f["idle"].text(),
		})
	})
	return sortedOnce(all, func(a, b override) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), slices.Compare(a.Descriptor, b.Descriptor), cmp.Compare(a.Limit, b.Limit))
	}), err
}

// overrides is a Listing.
type overrides []override

// Rows implements Listing.
func (all overrides) Rows() [][]string {
	rows := [][]string{{"kind", "descriptor", "limit", "count", "burst", "zone", "since", "until", "note", "idle"}}
	for _, o := range all {
		number := optionalCount(o.Count)
		if o.Unlimited {
			number = "unlimited"
		}
		rows = append(rows, []string{
			o.Kind, strings.Join(o.Descriptor, " "), o.Limit, number, optionalCount(o.Burst), o.Zone, o.Since, o.until(), o.Note, o.Idle,
		})
	}
	return rows
}

func optionalCount(n *int64) string {
	if n == nil {
		return ""
	}
	return count(*n)
}

// Text implements Listing. It leaves out the columns that are empty.
func (all overrides) Text() string {
	if len(all) == 0 {
		return "The domain has no overrides or bans.\n"
	}
	return sparseTable(all.Rows())
}
