package oncall

import (
	"context"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/term"
)

// interval is the time between two rounds of questions, which the rates cover.
const interval = time.Second

// TopOnce returns one view as plain text. It takes a second, to find the rates. If only
// some of the proxies answer, there is both a view and an error.
func TopOnce(proxies []*Proxy) (string, error) {
	w := newWatcher(proxies)
	v := w.poll()
	if v.answered() {
		time.Sleep(interval)
		v = w.poll()
	}
	if !v.answered() {
		return "", v.err()
	}
	return v.text(), v.err()
}

// ANSI control sequences. Wrapping is turned off, so that a line of wide characters
// cannot push the others down.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l" // a screen of its own, no cursor, no wrapping
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	toTop       = "\x1b[H"
	eraseLine   = "\x1b[2K"
	endStyle    = "\x1b[m"
)

// TopLive redraws a terminal until a signal comes, or q or Ctrl-C is pressed. It fails only if
// no proxy answers at first. After that, it shows their errors and goes on asking.
func TopLive(proxies []*Proxy, in, out *os.File) error {
	w := newWatcher(proxies)
	v := w.poll()
	if !v.answered() {
		return v.err()
	}
	ctx, quit := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer quit()
	// Where the input is no terminal, there are no keys to read, and a signal ends the view.
	if before, err := term.MakeRaw(int(in.Fd())); err == nil {
		defer func() { _ = term.Restore(int(in.Fd()), before) }()
		go awaitQuit(in, quit)
	}
	_, _ = out.WriteString(enterScreen) // a failure shows in the first frame
	defer func() { _, _ = out.WriteString(leaveScreen) }()

	// A proxy that is slow to answer must not delay quitting.
	views := make(chan *view)
	go w.pollUntil(ctx, views)
	for {
		width, height := sizeOf(out)
		if _, err := out.WriteString(frame(v, width, height)); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case v = <-views:
		}
	}
}

func (w *watcher) pollUntil(ctx context.Context, views chan<- *view) {
	for range time.Tick(interval) {
		select {
		case views <- w.poll():
		case <-ctx.Done():
			return
		}
	}
}

// awaitQuit may outlive the view, since a read of a terminal cannot be interrupted.
func awaitQuit(in io.Reader, quit func()) {
	const quitKeys = "qQ\x03\x04" // with Ctrl-C and Ctrl-D
	defer quit()
	keys := make([]byte, 64)
	for {
		n, err := in.Read(keys)
		if err != nil || strings.ContainsAny(string(keys[:n]), quitKeys) {
			return
		}
	}
}

func sizeOf(out *os.File) (width, height int) {
	width, height, err := term.GetSize(int(out.Fd()))
	if err != nil || width <= 0 || height <= 0 {
		return 80, 24
	}
	return width, height
}

// fit marks the end of a line that is too long.
func fit(text string, width int) string {
	const mark = "..."
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	return string(runes[:max(0, width-len(mark))]) + mark
}

// frame draws every row over the last frame's, which does not flicker as clearing would.
func frame(v *view, width, height int) string {
	rows := make([]string, height)
	for i, l := range v.screen(height) {
		rows[i] = string(l.style) + fit(l.text, width) + endStyle
	}
	return toTop + eraseLine + strings.Join(rows, "\r\n"+eraseLine)
}
