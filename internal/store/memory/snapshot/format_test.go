package snapshot

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cellproxy/cellproxy/internal/dev/limitstest"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

// fixture must load in every later release. Change nothing in it: a new format gets a file of its own.
const fixture = "testdata/format1.snapshot"

func newStore() *memory.Store { return memory.New(1_000_000) }

// in gives a way to run commands in one database.
func in(store *memory.Store, db int) limitstest.Places {
	return limitstest.Places{{Name: "memory", Space: store.Space(db)}}
}

func do(t *testing.T, store *memory.Store, command string) string {
	t.Helper()
	return in(store, 0).Do(t, strings.Fields(command)...)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func save(store *memory.Store, now func() time.Time) []byte {
	var file bytes.Buffer
	must(newWriter().write(&file, store, now))
	return file.Bytes()
}

func tryLoad(file []byte) (*memory.Store, contents, error) {
	store := newStore()
	held, err := read(io.NewSectionReader(bytes.NewReader(file), 0, int64(len(file))), store, time.Now())
	return store, held, err
}

func load(t *testing.T, file []byte) *memory.Store {
	t.Helper()
	store, _, err := tryLoad(file)
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// at runs part of a test on a clock that starts at a Unix time in seconds.
func at(t *testing.T, seconds int64, part func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.Unix(seconds, 0)))
		part(t)
	})
}

// encode takes a command a line, in the form of redis-cli.
func encode(lines string) (file []byte) {
	requests := resp.NewRequests(strings.NewReader(lines+"\n"), func() error { return nil })
	for request, err := requests.Next(); err == nil; request, err = requests.Next() {
		if len(request.Args) > 0 {
			file = resp.AppendCommand(file, request.Args...)
		}
	}
	return file
}

func sealed(body []byte) []byte { return append(body, trailer(crc32.Checksum(body, castagnoli))...) }

func TestTheFixtureLoads(t *testing.T) {
	store, held, err := tryLoad(must(os.ReadFile(fixture)))
	if err != nil || held.keys != 9 || held.expired != 1 {
		t.Fatalf("%+v, %v", held, err)
	}
	in(store, 0).Play(t, `
		CL.LIMIT throttle 30 60 BURST 16 AT 1800000000000 => 0 16 12 0 6500 0
		CL.LIMIT fixed 5 1m USING fixed AT 1800000015000 => 0 5 1 0 45000 0
		CL.LIMIT sliding 7 1m USING sliding AT 1800000018000 => 0 7 0 0 87001 0
		CL.LIMIT counters 7 1h USING counters AT 1800000000000 => 1 7 0 660000 3660000 0
		CL.LIMIT log 4 1m USING log COST 2 AT 1800000040000 => 1 4 0 22000 50000 0
		CL.LIMIT log 4 1m USING log AT 1800000062000 => 0 4 2 0 60000 0
		CL.LIMIT calendar 5 1mo USING calendar AT 1800000000000 => 0 5 1 0 1440000000 0
		CL.ACQUIRE exports 3 30s job-18 => 0 3 1 0
		CL.RELEASE exports job-17 => 1
		RL.SESSIONIZE bucket 10 60 REFILL 2 TAKE 9 AT 1800000061 => 5 1800000005000
		RL.GET bucket 5 1 AT 1800000000 => 1
		CL.LIMIT expired 5 1m USING fixed AT 1800000015000 => 0 5 4 0 45000 0`)
	if got := in(store, 15).Do(t, "CL.LIMIT", "\x00\xff\r\n key", "5", "1m", "USING", "fixed", "AT", "1800000015000"); got != "0 5 0 0 45000 0" {
		t.Errorf("the binary key in the last database answers %s", got)
	}
}

func TestTheDocumentedExampleIsWhatIsWritten(t *testing.T) {
	_, section, _ := strings.Cut(string(must(os.ReadFile("../../../../docs/formats.md"))), "\n## Snapshots\n")
	example := strings.Split(section, "```")[1]
	at(t, 1_800_000_000, func(t *testing.T) {
		store := newStore()
		do(t, store, "CL.LIMIT throttle 1 4500ms")
		in(store, 3).Do(t, "CL.ACQUIRE", "exports", "3", "30s", "job-17")
		if got, want := save(store, time.Now), encode(example); !bytes.Equal(got, want) {
			t.Errorf(" got %q\nwant %q", got, want)
		}
	})
}

func TestAFileWithARightChecksumIsStillChecked(t *testing.T) {
	const header = "ECHO 'cellproxy snapshot 1'\nECHO 'saved 1'\n"
	const selected, expiry = header + "SELECT 0\n", "\nPEXPIREAT secret 7258118400000"
	for lines, want := range map[string]string{
		"ECHO 'cellproxy snapshot 3'\nECHO more":             "is in format 3, and this release reads only formats 1 and 2",
		"ECHO hello":                                         "at command 1: " + errUnexpected.Error(),
		"ECHO 'cellproxy snapshot 1'":                        errSyntax.Error(),
		header + "SELECT 16":                                 "at command 3: " + errUnexpected.Error(),
		header + "SET secret 1" + expiry:                     errUnexpected.Error(),
		selected + "FLUSHALL":                                errUnexpected.Error(),
		selected + "SET secret 1":                            errSyntax.Error(),
		selected + "SET other 1" + expiry:                    errUnexpected.Error(),
		selected + "SET secret 1\nPEXPIREAT secret -1":       errUnexpected.Error(),
		selected + "HSET secret counters 1:1:1:0" + expiry:   errUnexpected.Error(),
		selected + "SET secret 1\nRPUSH secret 1" + expiry:   errUnexpected.Error(),
		selected + "DEL secret\nSADD secret 1" + expiry:      errUnexpected.Error(),
		selected + "DEL secret" + expiry:                     errUnknown.Error(),
		selected + "SET secret x:1:2" + expiry:               errUnknown.Error(),
		selected + "SET secret f:1:2" + expiry:               errUnknown.Error(),
		selected + "SET secret f:1:2:3:4" + expiry:           errUnknown.Error(),
		selected + "SET secret f:1:2:-3" + expiry:            errUnknown.Error(),
		selected + "SET secret 9223372036854775808" + expiry: errUnknown.Error(),

		selected + "DEL secret\nHSET secret counters" + expiry:         errUnknown.Error(),
		selected + "DEL secret\nHSET secret rl:1:0:1 1:1:1" + expiry:   errUnknown.Error(),
		selected + "DEL secret\nRPUSH secret log:1:1:1:5" + expiry:     errUnknown.Error(),
		selected + "DEL secret\nRPUSH secret 1000000" + expiry:         errUnknown.Error(),
		selected + "DEL secret\nZADD secret 5 :job" + expiry:           errUnknown.Error(),
		selected + "DEL secret\nZADD secret -1 permits 5 job" + expiry: errUnknown.Error(),
	} {
		_, _, err := tryLoad(sealed(encode(lines)))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s\n got %v\nwant %s", lines, err, want)
		}
	}
}

// No length or count in a file may make the reader panic, or take memory on trust.
func TestAnyChangeUnderARightChecksumLoadsOrIsRefused(t *testing.T) {
	file := must(os.ReadFile(fixture))
	body, refused := file[:len(file)-len(trailer(0))], 0
	for i := range body {
		for _, replacement := range []string{"", "0", "99999999999", "\n"} {
			changed := sealed(fmt.Append(nil, string(body[:i]), replacement, string(body[i+1:])))
			if _, err := read(io.NewSectionReader(bytes.NewReader(changed), 0, int64(len(changed))), memory.New(1), time.Now()); err != nil {
				refused++
			}
		}
	}
	if refused < 3*len(body) {
		t.Errorf("only %d of %d changes were refused", refused, 4*len(body))
	}
}

func TestKeysOfAnyBytesAndLengthComeBack(t *testing.T) {
	keys := []string{"", "\x00", "a\r\nb", "\xff\xfe", string(trailer(0)), strings.Repeat("k", keyspace.MaxKeyLength)}
	before := newStore()
	acquire := func(store *memory.Store, key, holder string) string {
		c := must(in(store, 1)[0].Parse("CL.ACQUIRE", "k", "2", "1h", holder))
		c.Charges[0].Key = key
		in(store, 1)[0].Decide(t, c)
		return limitstest.Reply(c)
	}
	for _, key := range keys {
		acquire(before, key, "\x00\r\n:")
	}
	after := load(t, save(before, time.Now))
	for _, key := range keys {
		if renewed, second := acquire(after, key, "\x00\r\n:"), acquire(after, key, "permits"); renewed != "0 2 1 0" || second != "0 2 0 0" {
			t.Errorf("%.20q answers %s and %s", key, renewed, second)
		}
	}
}

func TestTheFurthestExpiryComesBack(t *testing.T) {
	const call = "RL.PREDUCE k 5 6307200000000 AT 9007199254740991"
	at(t, 7_000_000_000, func(t *testing.T) { // 200 years on, Unix nanoseconds have run out
		before := newStore()
		do(t, before, call)
		if got := do(t, load(t, save(before, time.Now)), call); got != "4" {
			t.Errorf("the bucket has %s tokens", got)
		}
	})
}
