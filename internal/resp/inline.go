package resp

import (
	"encoding/hex"
	"strings"
)

func (r *Requests) nextInline() (*Request, error) {
	end, err := r.find(0, '\n', "too big inline request")
	if err != nil {
		return nil, err
	}
	req := &r.request
	req.Raw, req.Args, req.Left = r.unread()[:end+1], req.Args[:0], 0
	line := strings.TrimSuffix(View(req.Raw[:end]), "\r")
	for {
		if line = strings.TrimLeft(line, spaces); line == "" {
			r.start += end + 1
			return req, nil
		}
		word, rest, ok := cutWord(line)
		if !ok {
			return nil, ProtocolError("unbalanced quotes in request")
		}
		req.Args, line = append(req.Args, word), rest
	}
}

const spaces = " \t\n\v\f\r"

// cutWord follows Redis's sdssplitargs. A quote may open in the middle of a
// word, and must end it. Valkey 9 also takes GET 'k'k: the relay passes that on as
// malformed, and the connection then has no limiter commands.
func cutWord(line string) (word, rest string, ok bool) {
	end := strings.IndexAny(line, " \n\r\t\"'")
	if end < 0 {
		return line, "", true
	}
	quote := line[end]
	if quote != '"' && quote != '\'' {
		return line[:end], line[end:], true
	}
	text := []byte(line[:end])
	for rest = line[end+1:]; rest != ""; {
		if rest[0] == quote {
			return string(text), rest[1:], len(rest) == 1 || strings.IndexByte(spaces, rest[1]) >= 0
		}
		c, size := unescape(rest, quote)
		text, rest = append(text, c), rest[size:]
	}
	return "", "", false
}

func unescape(text string, quote byte) (c byte, size int) {
	if text[0] != '\\' || len(text) == 1 || quote == '\'' && text[1] != '\'' {
		return text[0], 1
	}
	if text[1] == 'x' && len(text) >= 4 {
		if b, err := hex.DecodeString(text[2:4]); err == nil {
			return b[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", text[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return text[1], 2
}
