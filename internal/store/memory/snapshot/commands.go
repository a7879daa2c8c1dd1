package snapshot

import (
	"bufio"
	"errors"
	"io"
	"slices"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/memory/keyspace"
)

var errSyntax = errors.New("it is not in Redis's protocol")

// commands reads a file's. A resp.Requests would not do: it holds no command with a key of the greatest length.
type commands struct {
	src   *bufio.Reader
	count int // of the commands that it has begun to read

	text []byte // what the arguments are views of
	args []string
}

// next returns a command, or io.EOF after the last. The slice lasts until the
// next command, and the strings in it until forget.
func (c *commands) next() ([]string, error) {
	if _, err := c.src.Peek(1); err != nil {
		return nil, err
	}
	c.count++
	length, err := c.header('*')
	if err != nil {
		return nil, err
	}
	c.args = c.args[:0]
	for range length {
		arg, err := c.bulk()
		if err != nil {
			return nil, err
		}
		c.args = append(c.args, arg)
	}
	if len(c.args) < 2 {
		return nil, errUnexpected
	}
	return c.args, nil
}

// forget lets the memory of the commands so far be used again.
func (c *commands) forget() { c.text = c.text[:0] }

func (c *commands) header(kind byte) (int, error) {
	line, err := c.src.ReadSlice('\n')
	if err != nil {
		return 0, unlessCut(err)
	}
	end := len(line) - len("\r\n")
	if line[0] != kind || line[end] != '\r' {
		return 0, errSyntax
	}
	n, ok := resp.ParseInt(line[1:end])
	if !ok || n < 0 || n > keyspace.MaxKeyLength {
		return 0, errSyntax
	}
	return int(n), nil
}

func (c *commands) bulk() (string, error) {
	size, err := c.header('$')
	if err != nil {
		return "", err
	}
	start := len(c.text)
	c.text = slices.Grow(c.text, size+2)[:start+size+2]
	if _, err := io.ReadFull(c.src, c.text[start:]); err != nil {
		return "", unlessCut(err)
	}
	if string(c.text[start+size:]) != "\r\n" {
		return "", errSyntax
	}
	return resp.View(c.text[start : start+size]), nil
}

// unlessCut passes on a failure of the disk. A command that does not end is a fault of syntax.
func unlessCut(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, bufio.ErrBufferFull) {
		return errSyntax
	}
	return err
}
