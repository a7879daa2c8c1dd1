package snapshot

import (
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/cellproxy/cellproxy/internal/algorithm"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// These are faults in a file whose checksum is right. They name no key, since they are logged.
var (
	errUnexpected = errors.New("it is not one that a snapshot has there")
	errUnknown    = errors.New("it ends a value that this release does not know, and a later one may")
)

// A versionError is for a file in another format, which it names.
type versionError int64

func (v versionError) Error() string {
	return fmt.Sprintf("is in format %d, and this release reads only formats %d and %d", int64(v), keysOnly, withOverrides)
}

// contents says what a file held.
type contents struct {
	saved         time.Time
	keys, expired int64
	// damaged counts the overrides and bans that were skipped.
	damaged int
	// shift is negative if the file was saved later than it is now.
	shift algorithm.Shift
}

// A reader puts a file's keys in a store.
type reader struct {
	commands
	contents
	store *memory.Store
	now   time.Time
	space *keyspace.Space // nil before the first SELECT
	words []string
}

// read loads a snapshot. now is the system's time. After an error, the store may hold part of the file.
func read(file *io.SectionReader, store *memory.Store, now time.Time) (contents, error) {
	body, err := verify(file)
	if err != nil {
		return contents{}, err
	}
	r := &reader{commands: newCommands(body), store: store, now: now}
	err = r.readAll()
	if err != nil && !errors.As(err, new(versionError)) {
		err = fmt.Errorf("cannot be read at command %d: %w", r.count, err)
	}
	return r.contents, err
}

func (r *reader) readAll() error {
	if err := r.readHeader(); err != nil {
		return err
	}
	for {
		r.forget()
		args, err := r.next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case args[0] == "SELECT":
			err = r.selectDatabase(args)
		default:
			err = r.readKey(args)
		}
		if err != nil {
			return err
		}
	}
}

func (r *reader) readHeader() error {
	format, err := r.echoedNumber(title)
	if err != nil {
		return err
	}
	if format != keysOnly && format != withOverrides {
		return versionError(format)
	}
	saved, err := r.echoedNumber(savedPrefix)
	r.saved = time.UnixMilli(saved)
	// If the clock has gone back since, no time is taken to have passed. Otherwise every debt would grow by the difference.
	r.shift = min(0, shiftOf(r.now.Sub(r.saved)))
	if err == nil && format == withOverrides {
		return r.readOverrides()
	}
	return err
}

func (r *reader) echoedNumber(prefix string) (n int64, err error) {
	args, err := r.next()
	if err != nil {
		return 0, unlessCut(err)
	}
	if args[0] != "ECHO" || len(args) != 2 || !algorithm.ScanNumbers(args[1], prefix, &n) {
		return 0, errUnexpected
	}
	return n, nil
}

func (r *reader) selectDatabase(args []string) error {
	var db int64
	if len(args) != 2 || !algorithm.ScanNumbers(args[1], "", &db) || db >= memory.Databases {
		return errUnexpected
	}
	r.space = r.store.Space(int(db))
	return nil
}

// readKey takes a key's first command, and reads the rest of them.
func (r *reader) readKey(first []string) error {
	key := first[1]
	r.words = append(r.words[:0], first[2:]...)
	// A string is one SET. Any other value is a DEL, and commands that add to it.
	verb := first[0]
	if r.space == nil || verb != "SET" && (verb != "DEL" || len(r.words) > 0) {
		return errUnexpected
	}
	for {
		args, err := r.next()
		if err != nil {
			return unlessCut(err)
		}
		if args[1] != key {
			return errUnexpected
		}
		if args[0] == "PEXPIREAT" && len(args) == 3 {
			return r.restore(key, verb, args[2])
		}
		if !addsElements(args[0]) || verb != "DEL" && verb != args[0] {
			return errUnexpected
		}
		verb, r.words = args[0], append(r.words, args[2:]...)
	}
}

// restore stores the value that the verb makes of the words.
func (r *reader) restore(key, verb, expiry string) error {
	var expires int64
	if !algorithm.ScanNumbers(expiry, "", &expires) {
		return errUnexpected
	}
	expires = min(r.shift.Apply(expires), math.MaxInt64/algorithm.Millisecond)
	if expires <= r.now.UnixMilli() {
		r.expired++
		return nil
	}
	for _, a := range decoders {
		if verbOf(a) != verb {
			continue
		}
		if state, ok := a.Decode(algorithm.Stored{Words: r.words, Shift: r.shift}); ok {
			r.keys++
			return r.space.Restore(key, keyspace.Value{State: state, Expires: expires * algorithm.Millisecond})
		}
	}
	return errUnknown
}
