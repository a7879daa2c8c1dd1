// Package override holds callers' own limits and bans: the form in which they are
// stored, and the table in which decisions look them up. It knows nothing of rules.
//
// The embedded store keeps them in a Table. Redis keeps them in one hash, which
// package follow copies to a Table. docs/formats.md describes that hash.
package override

import (
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
)

// HashKey is the key of the hash, in database 0.
const HashKey = "cl:overrides"

// VersionField names the hash's latest change.
const VersionField = "version"

// NewToken returns the part of a version that tells it from others with its number, such as one that a failover has lost.
func NewToken() string { return strconv.FormatUint(rand.Uint64(), 36) }

// A Kind is what a record does.
type Kind uint8

// The kinds.
const (
	Override Kind = iota // changes one limit's numbers
	Ban                  // a person's
	BanFor               // a rule's
	// unsaved is a BanFor that this process has made, and Redis has yet to take.
	unsaved
)

var kindNames = [...]string{Override: "override", Ban: "ban", BanFor: "ban_for", unsaved: "ban_for"}

func (k Kind) String() string { return kindNames[k] }

// The most that a domain holds. Rules' bans have a cap of their own, so that a flood leaves people their room.
const (
	maxSet    = 1_000_000
	MaxBanFor = 100_000
)

// A Name identifies a record. Its texts are escaped as in a counter's key.
type Name struct {
	Kind   Kind
	Domain string
	// ID is NAME=VALUE:NAME=VALUE..., and for an entry of rate_limits then :LIMIT. A ban's entries are sorted.
	ID string
}

// Field is the record's in the hash.
func (n Name) Field() string { return n.Kind.String() + ":" + n.Domain + ":" + n.ID }

// ParseField reports false for a field that holds no record.
func ParseField(field string) (n Name, ok bool) {
	kind, rest, _ := strings.Cut(field, ":")
	n.Domain, n.ID, _ = strings.Cut(rest, ":")
	for n.Kind = range unsaved {
		if kind == n.Kind.String() {
			return n, true
		}
	}
	return n, false
}

// Cap returns the field that counts the records which share this one's cap, and that cap.
func (n Name) Cap() (countField string, most int) {
	if n.Kind == BanFor {
		return "count_ban_for:" + n.Domain, MaxBanFor
	}
	return "count:" + n.Domain, maxSet
}

// SplitID calls entry with each of an ID's entries, and returns its limit. All are unescaped.
func SplitID(id string, entry func(name, value string)) (limit string) {
	for part := range strings.SplitSeq(id, ":") {
		if name, value, isEntry := strings.Cut(part, "="); isEntry {
			entry(unescape(name), unescape(value))
		} else {
			limit = unescape(part)
		}
	}
	return limit
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// Terms are what a record says. What is left out stays as the rule has it.
type Terms struct {
	// Until is in Unix milliseconds. An override with none lasts until it is lifted.
	Until       int64
	Count       int64
	HasCount    bool
	Burst       int64
	Zone, Since string
	Unlimited   bool
	Note        string
}

// EndedBy reports whether the terms no longer hold at a time in Unix milliseconds.
func (t *Terms) EndedBy(now int64) bool { return t.Until != 0 && t.Until <= now }

// ChangesLimit reports whether the terms have anything for an override to do.
func (t *Terms) ChangesLimit() bool {
	return t.HasCount || t.Burst != 0 || t.Zone != "" || t.Since != "" || t.Unlimited
}

// Encode returns the stored value, as in "until=1800000000000 count=5000 note=ticket 4711".
func (t *Terms) Encode() string {
	var words []string
	add := func(given bool, word string) {
		if given {
			words = append(words, word)
		}
	}
	add(t.Until != 0, "until="+strconv.FormatInt(t.Until, 10))
	add(t.HasCount, "count="+strconv.FormatInt(t.Count, 10))
	add(t.Burst != 0, "burst="+strconv.FormatInt(t.Burst, 10))
	add(t.Zone != "", "zone="+t.Zone)
	add(t.Since != "", "since="+t.Since)
	add(t.Unlimited, "unlimited=1")
	add(t.Note != "", "note="+t.Note)
	return strings.Join(words, " ")
}

// Decode undoes Encode, and allocates nothing. It reports false for a value that is damaged.
// It passes over a name that it does not know, which a later release may have written.
func Decode(kind Kind, value string) (t Terms, ok bool) {
	for value != "" {
		name, rest, isWord := strings.Cut(value, "=")
		if name == "note" {
			t.Note = rest
			break
		}
		var text string
		text, value, _ = strings.Cut(rest, " ")
		var number uint64
		var err error
		if name == "until" || name == "count" || name == "burst" {
			number, err = strconv.ParseUint(text, 10, 53)
		}
		if !isWord || err != nil {
			return t, false
		}
		switch name {
		case "until":
			t.Until = int64(number)
		case "count":
			t.Count, t.HasCount = int64(number), true
		case "burst":
			t.Burst = int64(number)
		case "zone":
			t.Zone = text
		case "since":
			t.Since = text
		case "unlimited":
			t.Unlimited = text == "1"
		}
	}
	if kind == Override {
		return t, t.ChangesLimit()
	}
	return t, t.Until != 0
}

// A Record is one override or ban.
type Record struct {
	Name
	Terms
}
