package snapshot

import (
	"errors"
	"io"

	"github.com/cellproxy/cellproxy/internal/resp"
)

var errSyntax = errors.New("it is not in Redis's protocol")

// maxCommand is far above any command that is written, even for a key of the greatest length.
const maxCommand = 1 << 30

// commands reads a file's.
type commands struct {
	src   *resp.Requests
	count int    // of the commands that it has begun to read
	text  []byte // what the arguments are views of
}

func newCommands(file io.Reader) commands {
	src := resp.NewRequests(file, nil)
	src.MaxHeld = maxCommand
	return commands{src: src}
}

// next returns a command, or io.EOF after the last. The slice lasts until the
// next command, and the strings in it until forget.
func (c *commands) next() ([]string, error) {
	req, err := c.src.Next()
	if errors.Is(err, io.EOF) && !c.src.Unfinished() {
		return nil, err
	}
	c.count++
	switch {
	case err != nil:
		return nil, unlessCut(err)
	case req.Left > 0:
		return nil, errSyntax
	case len(req.Args) < 2:
		return nil, errUnexpected
	}
	for i, arg := range req.Args {
		start := len(c.text)
		c.text = append(c.text, arg...)
		req.Args[i] = resp.View(c.text[start:])
	}
	return req.Args, nil
}

// forget lets the memory of the commands so far be used again.
func (c *commands) forget() { c.text = c.text[:0] }

// unlessCut passes on a failure of the disk. A command that does not end is a fault of syntax.
func unlessCut(err error) error {
	if _, malformed := errors.AsType[resp.ProtocolError](err); malformed || errors.Is(err, io.EOF) {
		return errSyntax
	}
	return err
}
