package harness

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// A Wire is a bare connection. Commands are written as words with spaces
// between, and replies are shown as by Show.
type Wire struct {
	net.Conn
	T       testing.TB
	replies *resp.Replies
}

// Dial connects until the test ends.
func Dial(t testing.TB, addr string) *Wire {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	return NewWire(t, conn)
}

// TryDial is Dial for any goroutine. The caller closes the wire, and uses only
// Try, Frame and Closed on it.
func TryDial(addr string) (*Wire, error) {
	conn, err := net.DialTimeout("tcp", addr, Patience)
	if err != nil {
		return nil, err
	}
	return &Wire{Conn: conn, replies: resp.NewReplies(conn)}, nil
}

func NewWire(t testing.TB, conn net.Conn) *Wire {
	t.Cleanup(func() { _ = conn.Close() })
	return &Wire{Conn: conn, T: t, replies: resp.NewReplies(conn)}
}

func (w *Wire) WriteRaw(raw []byte) {
	w.T.Helper()
	_ = w.SetWriteDeadline(time.Now().Add(Patience))
	if _, err := w.Write(raw); err != nil {
		w.T.Fatal(err)
	}
}

// Pipeline encodes commands that are words with spaces between.
func Pipeline(commands ...string) (raw []byte) {
	for _, c := range commands {
		raw = resp.AppendCommand(raw, strings.Fields(c)...)
	}
	return raw
}

// Send writes commands as one pipeline.
func (w *Wire) Send(commands ...string) {
	w.T.Helper()
	w.WriteRaw(Pipeline(commands...))
}

// Try sends commands as one pipeline, and returns the replies that came before
// any failure. It never ends the test, so any goroutine may call it.
func (w *Wire) Try(commands ...string) (replies []string, err error) {
	_ = w.SetWriteDeadline(time.Now().Add(Patience))
	_, _ = w.Write(Pipeline(commands...)) // a failure shows in the read
	for range commands {
		frame, err := w.Frame()
		if err != nil {
			return replies, err
		}
		value, _ := resp.Parse(frame)
		replies = append(replies, Show(value))
	}
	return replies, nil
}

// Frame reads the bytes of one reply.
func (w *Wire) Frame() (string, error) {
	_ = w.SetReadDeadline(time.Now().Add(Patience))
	var frame []byte
	err := w.replies.Pass(&frame)
	return string(frame), err
}

// Value reads one reply.
func (w *Wire) Value() resp.Value {
	w.T.Helper()
	frame, err := w.Frame()
	v, ok := resp.Parse(frame)
	if err != nil || !ok {
		w.T.Fatalf("reading a reply: %v, after %.200q", err, frame)
	}
	return v
}

// Reply reads one reply, as Show writes it.
func (w *Wire) Reply() string {
	w.T.Helper()
	return Show(w.Value())
}

// Do sends one command, whose arguments may be any bytes, and reads its reply.
func (w *Wire) Do(args ...string) string {
	w.T.Helper()
	w.WriteRaw(resp.AppendCommand(nil, args...))
	return w.Reply()
}

// Expect takes commands and their replies in turn. It sends the commands as one
// pipeline, and checks the replies with Matches.
func (w *Wire) Expect(pairs ...string) {
	w.T.Helper()
	var commands []string
	for i := 0; i < len(pairs); i += 2 {
		commands = append(commands, pairs[i])
	}
	w.Send(commands...)
	for i, c := range commands {
		if got, want := w.Reply(), pairs[2*i+1]; !Matches(got, want) {
			w.T.Fatalf("%s\n got %s\nwant %s", c, got, want)
		}
	}
}

// Closed reports whether the other side has ended the connection, with nothing more to say.
func (w *Wire) Closed() bool {
	frame, err := w.Frame()
	return frame == "" && err != nil && !os.IsTimeout(err)
}

// IsError reports whether a reply, as Show writes it, is an error. A negative number passes for one.
func IsError(reply string) bool { return strings.HasPrefix(reply, "-") }

// Matches compares exactly, but for "..." in want, which stands for any text.
func Matches(got, want string) bool {
	pattern := strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*")
	ok, _ := regexp.MatchString("(?s)^"+pattern+"$", got)
	return ok
}

// Show writes a reply as in OK, 5, nil, -ERR text and [0 16 15 -1 2].
func Show(v resp.Value) string {
	switch {
	case v.Null || v.Type == '_':
		return "nil"
	case v.IsError():
		return "-" + v.Text
	case !strings.ContainsRune("*~%>", rune(v.Type)):
		return v.Text
	}
	items := make([]string, len(v.Items))
	for i, item := range v.Items {
		items[i] = Show(item)
	}
	return "[" + strings.Join(items, " ") + "]"
}

// Hears checks the next frames, which no command is sent for.
func (w *Wire) Hears(wants ...string) {
	w.T.Helper()
	for _, want := range wants {
		if got := w.Reply(); !Matches(got, want) {
			w.T.Fatalf("got %s, want %s", got, want)
		}
	}
}
