package accesslog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A Place is a line of a log.
type Place struct {
	Log  string
	Line int
}

func (p Place) String() string { return fmt.Sprintf("%s:%d", p.Log, p.Line) }

// maxProblems is how many skipped lines are named.
const maxProblems = 5

// Skipped counts the lines that were left out, and says why for the first few.
type Skipped struct {
	Lines    int64
	Problems []string
	// Messages counts apart the lines that were understood, and are not requests.
	Messages int64
}

// ErrNotRequest is the cause that makes a line one of the Messages.
var ErrNotRequest = errors.New("it is not an HTTP request")

// Add notes one line.
func (s *Skipped) Add(place Place, cause error) {
	if errors.Is(cause, ErrNotRequest) {
		s.Messages++
		return
	}
	s.Lines++
	if len(s.Problems) < maxProblems {
		s.Problems = append(s.Problems, fmt.Sprintf("%s: %v", place, cause))
	}
}

// Join adds the lines of another log.
func (s *Skipped) Join(other Skipped) {
	s.Lines += other.Lines
	s.Messages += other.Messages
	s.Problems = append(s.Problems, other.Problems...)
	s.Problems = s.Problems[:min(len(s.Problems), maxProblems)]
}

// Err is the error for logs of which every line was skipped.
func (s *Skipped) Err(logs string) error {
	return fmt.Errorf("no line of %s could be read:\n  %s", logs, strings.Join(s.Problems, "\n  "))
}

// maxExcerpt is how many bytes of a value or a name go in a message.
const maxExcerpt = 48

// Excerpt quotes the start of some text from a log, for a message.
func Excerpt(text string) string {
	if len(text) > maxExcerpt {
		return strconv.Quote(text[:maxExcerpt]) + "..."
	}
	return strconv.Quote(text)
}

// List joins names from a log, for a message.
func List(names []string) string {
	const most = 60
	var shown []string
	for _, name := range names[:min(len(names), most)] {
		if len(name) > maxExcerpt || name == "" {
			name = Excerpt(name)
		}
		shown = append(shown, terminal.Safe(name))
	}
	if len(names) > most {
		shown = append(shown, "...")
	}
	return strings.Join(shown, ", ")
}
