package resp

import (
	"errors"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var frames = []string{
	"+OK\r\n", "-ERR no\r\n", ":-5\r\n", "$4\r\na\r\nb\r\n", "$0\r\n\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n",
	"*2\r\n*1\r\n:1\r\n$1\r\na\r\n", "_\r\n", ",1.5\r\n", "#t\r\n", "(12345678901234567890\r\n", "=7\r\ntxt:abc\r\n", "!3\r\nERR\r\n",
	"%1\r\n+k\r\n~1\r\n:1\r\n", ">2\r\n$10\r\ninvalidate\r\n_\r\n",
}

// unparsed are frames that are only ever passed on.
var unparsed = []string{
	"|1\r\n+ttl\r\n:5\r\n$1\r\na\r\n",
	"*2\r\n|1\r\n+a\r\n+b\r\n:1\r\n:2\r\n",
	"*2\r\n:1\r\n>2\r\n$10\r\ninvalidate\r\n_\r\n:2\r\n",
	strings.Repeat("*1\r\n", 10_000) + ":1\r\n",
}

func readReplies(text string, size int) (frames []string, end error) {
	for in := NewReplies(&pieces{text, size}); ; {
		var frame []byte
		if err := in.Pass(&frame); err != nil {
			return frames, err
		}
		frames = append(frames, string(frame))
	}
}

func TestRepliesArePassedAFrameAtATime(t *testing.T) {
	want := slices.Concat(frames, unparsed, []string{"$200000\r\n" + strings.Repeat("v", 200_000) + "\r\n"}, frames)
	for _, size := range []int{1, 7, 1 << 20} {
		if got, err := readReplies(strings.Join(want, ""), size); !slices.Equal(got, want) || !errors.Is(err, io.EOF) {
			t.Errorf("in pieces of %d: got %.40q, and then %v", size, got, err)
		}
	}
}

var notReplies = []string{"HTTP/1.1 400 Bad Request\r\n", "\r\n", "$\r\n", "$x\r\n", "$9223372036854775807\r\n", "*4294967296\r\n", "*1\r\n?\r\n"}

func TestWhatIsNotRESPIsRefused(t *testing.T) {
	for _, input := range notReplies {
		if got, err := readReplies(input, 2); len(got) > 0 || !errors.Is(err, ErrReply) {
			t.Errorf("%q: got %q and %v", input, got, err)
		}
	}
	for _, input := range slices.Concat(notReplies, unparsed, []string{"", "+OK\r\n+OK\r\n", "$3\r\nab\r\n", "*2\r\n:1\r\n", "$-2\r\n"}) {
		if v, ok := Parse(input); ok {
			t.Errorf("%.40q parsed as %v", input, v)
		}
	}
}

func TestKindLooksAheadAndTakesNothing(t *testing.T) {
	for frame, want := range map[string]string{
		"*2\r\n$7\r\nmessage\r\n:1\r\n": "message", ">1\r\n$9\r\nsubscribe\r\n": "subscribe",
		"*0\r\n": "", "*1\r\n:1\r\n": "", "*1\r\n$-1\r\n": "", ":1\r\n": "", "*1\r\n$40\r\n" + strings.Repeat("a", 40) + "\r\n": "",
	} {
		in := NewReplies(&pieces{frame, 1})
		if got, err := in.Kind(); got != want || err != nil {
			t.Errorf("%q: got %q and %v", frame, got, err)
		}
		var passed []byte
		if err := in.Pass(&passed); string(passed) != frame {
			t.Errorf("%q: then passed %q and %v", frame, passed, err)
		}
	}
}

func TestValuesAreWrittenAsTheyWereRead(t *testing.T) {
	for _, frame := range frames {
		if v, ok := Parse(frame); !ok || string(v.Append(nil, 3)) != frame {
			t.Errorf("%q came back as %q", frame, v.Append(nil, 3))
		}
	}
}

func TestRESP2HasNoMapsSetsOrVerbatimText(t *testing.T) {
	got := Map(Bulk("a"), Set(Null(), Verbatim("b"))).Append(nil, 2)
	if want := "*2\r\n$1\r\na\r\n*2\r\n$-1\r\n$1\r\nb\r\n"; string(got) != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// FuzzReplies checks that the cuts change nothing, that no byte is lost, and
// that a value survives being written out again.
func FuzzReplies(f *testing.F) {
	for _, input := range slices.Concat(frames, unparsed[:3], notReplies) {
		f.Add(input+"+OK\r\n", uint8(len(input)))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		whole, end := readReplies(input, len(input))
		if cut, endCut := readReplies(input, 1+int(size%8)); !slices.Equal(whole, cut) || !errors.Is(endCut, end) {
			t.Fatalf("whole: %q, %v\ncut:   %q, %v", whole, end, cut, endCut)
		}
		if !strings.HasPrefix(input, strings.Join(whole, "")) {
			t.Fatalf("passed %q", whole)
		}
		if _, err := NewReplies(&pieces{input, 1}).Kind(); err != nil && len(whole) > 0 {
			t.Fatalf("Kind failed on a whole frame: %v", err)
		}
		for _, frame := range whole {
			if v, ok := Parse(frame); ok {
				if again, _ := Parse(string(v.Append(nil, 3))); !reflect.DeepEqual(again, v) {
					t.Fatalf("%v came back as %v", v, again)
				}
			}
		}
	})
}

// FuzzParseInt holds ParseInt to Redis's rule: an integer is what prints as itself.
func FuzzParseInt(f *testing.F) {
	for _, text := range []string{"", "-", "0", "-0", "+1", "01", "12", "1x", "9223372036854775807", "9223372036854775808",
		"-9223372036854775808", "-9223372036854775809", "18446744073709551617"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want, err := strconv.ParseInt(text, 10, 64)
		valid := err == nil && strconv.FormatInt(want, 10) == text
		if got, ok := ParseInt(text); ok != valid || ok && got != want {
			t.Fatalf("%q: got %d and %v", text, got, ok)
		}
	})
}
