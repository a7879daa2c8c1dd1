package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// canRedraw reports whether a file is a terminal that takes control sequences.
func canRedraw(file *os.File) bool {
	return term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// showProgress reports on a run that takes over a second, until stop is called. A terminal
// gets one line that changes. Anything else gets a new line every ten seconds.
func showProgress(p fmt.Stringer, out io.Writer, terminal bool) (stop func()) {
	const eraseLine = "\r\x1b[K"
	done := make(chan struct{})
	var showing sync.WaitGroup
	drawn := false
	showing.Go(func() {
		for pause := time.Second; ; {
			select {
			case <-done:
				return
			case <-time.After(pause):
			}
			if terminal {
				_, _ = fmt.Fprint(out, eraseLine, p)
				drawn, pause = true, time.Second/4
			} else {
				_, _ = fmt.Fprintln(out, p)
				pause = 10 * time.Second
			}
		}
	})
	return func() {
		close(done)
		showing.Wait()
		if drawn {
			_, _ = fmt.Fprint(out, eraseLine)
		}
	}
}
