package resp

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// pieces gives its text at most size bytes at a time.
type pieces struct {
	text string
	size int
}

func (p *pieces) Read(into []byte) (int, error) {
	if p.text == "" {
		return 0, io.EOF
	}
	n := copy(into[:min(len(into), p.size)], p.text)
	p.text = p.text[n:]
	return n, nil
}

// readRequests returns each request's held arguments, the bytes that were
// taken, and what ended the stream.
func readRequests(text string, size int) (requests [][]string, taken []byte, end error) {
	in := NewRequests(&pieces{text, size}, nil)
	for {
		req, err := in.Next()
		if err != nil {
			return requests, taken, err
		}
		args := []string{}
		for _, arg := range req.Args {
			args = append(args, strings.Clone(arg))
		}
		requests, taken = append(requests, args), append(taken, req.Raw...)
		if err := in.Rest(&taken); err != nil {
			return requests, taken, err
		}
	}
}

var requestCases = []struct {
	name, input string
	want        [][]string
	problem     ProtocolError
}{
	{"a pipeline", "*2\r\n$3\r\nGET\r\n$0\r\n\r\n*1\r\n$12\r\nhello\r\nworld\r\n", [][]string{{"GET", ""}, {"hello\r\nworld"}}, ""},
	{"blank requests", "\r\n\n*0\r\n*-1\r\n \t\r\n", [][]string{{}, {}, {}, {}, {}}, ""},
	{"any two bytes after a bulk", "*1\r\n$1\r\nabc*1\r\n$1\r\nd\r\n", [][]string{{"a"}, {"d"}}, ""},
	{"inline words", " SET  k\tv\n", [][]string{{"SET", "k", "v"}}, ""},
	{"double quotes", `a"b c" "\x41\xZZ\n\"" ""` + "\r\n", [][]string{{"ab c", "AxZZ\n\"", ""}}, ""},
	{"single quotes", `'it\'s' '\n'` + "\r\n", [][]string{{"it's", `\n`}}, ""},
	{"an unfinished request", "PING\r\n*2\r\n$1\r\na\r\n$5\r\nab", [][]string{{"PING"}}, ""},
	{"a NUL hides the line's end", "A\x00B\r\n", nil, ""},
	{"an open quote", "PING\r\nECHO \"a\r\n", [][]string{{"PING"}}, "unbalanced quotes in request"},
	{"text after a quote", "ECHO 'a'b\r\n", nil, "unbalanced quotes in request"},
	{"a count that is no number", "*x\r\n", nil, "invalid multibulk length"},
	{"a count with a leading zero", "*01\r\n", nil, "invalid multibulk length"},
	{"a count past 32 bits", "*2147483648\r\n", nil, "invalid multibulk length"},
	{"a null argument", "*1\r\n$-1\r\n", nil, "invalid bulk length"},
	{"a length below -1", "*1\r\n$-2\r\n", nil, "invalid bulk length"},
	{"the largest length", "*1\r\n$9223372036854775807\r\n", nil, "invalid bulk length"},
	{"an argument of another type", "*1\r\n:12\r\n\r\n", nil, "expected '$', got ':'"},
	{"an endless line", strings.Repeat("a", maxLine+1), nil, "too big inline request"},
	{"an endless count", "*" + strings.Repeat("1", maxLine), nil, "too big mbulk count string"},
	{"an endless length", "*1\r\n$" + strings.Repeat("1", maxLine), nil, "too big bulk count string"},
}

func TestRequestsAreFramedAsRedisDoes(t *testing.T) {
	for _, tt := range requestCases {
		for _, size := range []int{1, 3, 1 << 20} {
			var want error = tt.problem
			if tt.problem == "" {
				want = io.EOF
			}
			if got, _, err := readRequests(tt.input, size); !reflect.DeepEqual(got, tt.want) || !errors.Is(err, want) {
				t.Errorf("%s, in pieces of %d: got %q and %v, want %q and %v", tt.name, size, got, err, tt.want, want)
			}
		}
	}
}

func TestWhatIsPastTheBoundsStreamsUnchanged(t *testing.T) {
	for name, tt := range map[string]struct {
		args []string
		held int
	}{
		"a large value":  {[]string{"SET", "k", strings.Repeat("v", MaxHeld), "NX"}, 2},
		"a large name":   {[]string{strings.Repeat("v", MaxHeld+1)}, 0},
		"many arguments": {slices.Repeat([]string{"k"}, MaxArgs+5), MaxArgs},
	} {
		input := string(AppendCommand(nil, tt.args...)) + "PING\r\n"
		got, taken, err := readRequests(input, 5000)
		if !errors.Is(err, io.EOF) || string(taken) != input || !reflect.DeepEqual(got, [][]string{tt.args[:tt.held], {"PING"}}) {
			t.Errorf("%s: %d requests in %d of %d bytes, and then %v", name, len(got), len(taken), len(input), err)
		}
	}
}

func TestAnnouncedSizesTakeNoMemory(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, input := range []string{"*2147483647\r\n$1\r\na\r\n", "*1\r\n$536870912\r\nabc", "*1\r\n$1000000\r\nabc"} {
		if _, _, err := readRequests(input, 100); !errors.Is(err, io.EOF) {
			t.Errorf("%q ended with %v", input, err)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 256<<10 {
		t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func TestReadingARequestAllocatesNothing(t *testing.T) {
	request := AppendCommand(nil, "CL.THROTTLE", "user123", "15", "30", "60")
	source := bytes.NewReader(nil)
	in := NewRequests(source, nil)
	if n := testing.AllocsPerRun(100, func() {
		source.Reset(request)
		if _, err := in.Next(); err != nil {
			t.Fatal(err)
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

// FuzzRequests checks that the cuts change nothing, that no byte is lost, and
// that the arguments survive being written out again.
func FuzzRequests(f *testing.F) {
	for _, tt := range requestCases {
		f.Add(tt.input[:min(len(tt.input), 200)], uint8(len(tt.name)))
	}
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		input = input[:min(len(input), maxLine)] // past that, Redis's answer depends on the cuts too
		whole, taken, end := readRequests(input, len(input))
		cut, takenCut, endCut := readRequests(input, 1+int(size%8))
		if !reflect.DeepEqual(whole, cut) || !bytes.Equal(taken, takenCut) || fmt.Sprint(end) != fmt.Sprint(endCut) {
			t.Fatalf("whole: %q, %v\ncut:   %q, %v", whole, end, cut, endCut)
		}
		if !strings.HasPrefix(input, string(taken)) {
			t.Fatalf("took %q", taken)
		}
		var again []byte
		for _, args := range whole {
			again = AppendCommand(again, args...)
		}
		if got, _, _ := readRequests(string(again), len(again)); !reflect.DeepEqual(got, whole) {
			t.Fatalf("%q came back as %q", whole, got)
		}
	})
}

func BenchmarkPipelinedRequests(b *testing.B) {
	const depth = 16
	pipeline := bytes.Repeat(AppendCommand(nil, "CL.THROTTLE", "key:000000012345", "100", "10", "60"), depth)
	source := bytes.NewReader(nil)
	requests := NewRequests(source, func() error { source.Reset(pipeline); return nil })
	for b.Loop() {
		if _, err := requests.Next(); err != nil {
			b.Fatal(err)
		}
	}
}
