package follow

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/override"
)

const (
	// logSlots is how many changes the log holds. It is part of the stored format.
	logSlots = 100_000
	// pageSize is how many fields one command reads, which takes Redis about a millisecond.
	pageSize = 1000
	// noVersion is that of a hash that has none.
	noVersion = "0"
)

var (
	errLogBroken = errors.New("the log of changes does not lead on from the copy")
	errReply     = errors.New("the reply to a command on overrides has the wrong form: check that the server is Redis")
)

// read brings the copy up to date, by the log if it can.
func (f *Follower) read(conn override.Conn) error {
	r := &reader{Follower: f, conn: conn, table: &f.Table, version: f.version}
	defer r.warnOfDamage()
	if f.version != "" {
		err := r.catchUp()
		if f.version = r.version; !errors.Is(err, errLogBroken) {
			return err
		}
	}
	from, err := r.load() // the old copy serves meanwhile
	if err == nil && from == noVersion && total(r.table) > 0 {
		// Every history starts from no version, so these records may be from one that has since been flushed.
		_, err = r.load()
	}
	if err != nil {
		return err
	}
	if f.version != "" {
		f.log.Warn("overrides and bans were loaded afresh: Redis has lost or replaced some, or this copy had fallen far behind",
			"before", total(&f.Table), "now", total(r.table))
	}
	f.Table.Replace(r.table)
	f.version = r.version
	return nil
}

func total(t *override.Table) (records int) {
	for _, counts := range t.Counts() {
		records += counts[override.Override] + counts[override.Ban] + counts[override.BanFor]
	}
	return records
}

// A reader fills one table from one connection.
type reader struct {
	*Follower
	conn    override.Conn
	table   *override.Table
	version string // the table's
	damaged int
}

// load reads every record into a new table, and returns the version at which it began.
// It follows the log after each page, so the pages add up to one version.
func (r *reader) load() (from string, err error) {
	if from, err = r.latest(); err != nil {
		return from, err
	}
	r.table, r.version, r.damaged = new(override.Table), from, 0
	for cursor := "0"; ; {
		var pairs []string
		if cursor, pairs, err = scan(r.conn, r.key, cursor, "*"); err != nil {
			return from, err
		}
		for pair := range slices.Chunk(pairs, 2) {
			r.put(pair[0], pair[1])
		}
		if err := r.catchUp(); err != nil || cursor == "0" {
			return from, err
		}
	}
}

func scan(conn override.Conn, key, cursor, pattern string) (next string, pairs []string, err error) {
	reply, err := conn("HSCAN", key, cursor, "MATCH", pattern, "COUNT", strconv.Itoa(pageSize))
	if err != nil {
		return "", nil, err
	}
	if len(reply)%2 != 1 {
		return "", nil, errReply
	}
	return reply[0], reply[1:], nil
}

// catchUp applies the log, up to the hash's version as it is now.
func (r *reader) catchUp() error {
	latest, err := r.latest()
	if err != nil {
		return err
	}
	for r.version != latest {
		first, last := numberOf(r.version)+1, numberOf(latest)
		if last < first {
			return errLogBroken
		}
		var slots []string
		for n := first; n <= last && len(slots) < pageSize; n++ {
			slots = append(slots, "log:"+strconv.FormatInt(n%logSlots, 10))
		}
		entries, err := r.get(slots...)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			words := strings.SplitN(entry, " ", 4) // the versions before and after, the field, the value
			if len(words) != 4 || words[0] != r.version || numberOf(words[1]) != numberOf(r.version)+1 {
				return errLogBroken
			}
			r.put(words[2], words[3])
			r.version = strings.Clone(words[1])
		}
	}
	return nil
}

// versionForm is the same as in override.lua.
var versionForm = regexp.MustCompile(`^[0-9]+:[[:alnum:]]+$`)

func (r *reader) latest() (version string, err error) {
	values, err := r.get(override.VersionField)
	if err != nil || !versionForm.MatchString(values[0]) {
		return noVersion, err
	}
	return values[0], nil
}

// numberOf is how many changes had been made by a version.
func numberOf(version string) int64 {
	digits, _, _ := strings.Cut(version, ":")
	n, _ := strconv.ParseInt(digits, 10, 64) // a wrong number only breaks the log
	return n
}

func (r *reader) get(fields ...string) ([]string, error) {
	values, err := r.conn(append([]string{"HMGET", r.key}, fields...)...)
	if err != nil {
		return nil, err
	}
	r.replies.Add(1)
	if len(values) != len(fields) {
		return nil, errReply
	}
	return values, nil
}

func (r *reader) put(field, value string) {
	if !r.table.Put(field, value) {
		r.damaged++
	}
}

func (r *reader) warnOfDamage() {
	if r.damaged > 0 {
		r.warnRarely("skipped overrides or bans that are damaged: set or lift them again", "key", r.key, "skipped", r.damaged)
	}
}
