package accesslog

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	isoStamp  = `\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\S*`
	syslogTag = `(?:\S+ )?(?P<program>[A-Za-z0-9][\w./@-]*)(?:\[\d+\])?: `
	color     = `(?:\x1b\[[\d;]*m)?`
)

// prefixes are what programs that collect logs put before a line. They are tried in order, and may nest.
var prefixes = []*regexp.Regexp{
	// Kubernetes's files, and kubectl logs --prefix.
	regexp.MustCompile(`^` + isoStamp + ` (?P<stream>stdout|stderr) (?:(?P<partial>P)|F)(?: |$)`),
	regexp.MustCompile(`^\[pod/[^/ ]+/(?P<program>[^/ ]+)\] `),
	// docker compose logs, where a number tells a service's replicas apart.
	regexp.MustCompile(`^` + color + `(?P<program>[\w.-]+?)(?:[-_]\d+)? +\|` + color + `(?: |$)` + color),
	// Syslog by RFC 5424, and by RFC 3164 or as rsyslog and journalctl write it.
	regexp.MustCompile(`^(?:<\d+>)?1 (?:` + isoStamp + `|-) \S+ (?P<program>\S+) \S+ \S+ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+) \x{FEFF}?`),
	regexp.MustCompile(`^(?:<\d+>)?(?:[A-Z][a-z]{2} +\d+ [\d:.]{8,}|` + isoStamp + `) ` + syslogTag),
	// The time that docker, docker compose and kubectl add with --timestamps.
	regexp.MustCompile(`^` + isoStamp + ` `),
}

// repeated is how rsyslog may write a run of equal lines, which is what a flood makes.
var repeated = regexp.MustCompile(`^message repeated ([1-9]\d{0,5}) times: \[ ?(.*)\]\s*$`)

// maxLayers bounds the work of one line.
const maxLayers = 6

// An unwrapper takes lines out of the wrappings of Docker, Kubernetes and syslog.
type unwrapper struct {
	// layers has the last line, and then what was left after each wrapping came off.
	layers  []string
	program string
	times   int // how many lines the last one stands for
	// pieces has the start of a long line that a container's runtime has split, for each stream.
	pieces map[string][]byte
}

// unwrap fills in the layers. It returns false if the line is only a piece, of which more is to come.
func (u *unwrapper) unwrap(line string) (whole bool) {
	u.layers, u.program, u.times = append(u.layers[:0], trimEnd(line)), "", 1
	for len(u.layers) < maxLayers {
		inner, found := u.peel(line)
		if !found {
			break
		}
		if inner.stream != "" {
			if inner.text, whole = u.join(inner); !whole {
				return false
			}
		}
		line = strings.TrimLeft(strings.TrimRight(inner.text, "\r\n"), " ")
		u.layers = append(u.layers, trimEnd(line))
	}
	return true
}

// trimEnd is only for whole lines, since a piece may end in a space.
func trimEnd(line string) string { return strings.TrimRight(line, " \t\r") }

// inner is the last line with all its wrappings off.
func (u *unwrapper) inner() string { return u.layers[len(u.layers)-1] }

// A content is what one wrapping held.
type content struct {
	text    string
	stream  string // of a container, where lines may come in pieces
	partial bool
}

func (u *unwrapper) peel(line string) (inner content, found bool) {
	if strings.HasPrefix(line, "{") {
		return peelDocker(line)
	}
	// No prefix has a dash for its second word. Most lines that are not wrapped have, and are spared the search.
	if _, rest, _ := strings.Cut(line, " "); strings.HasPrefix(rest, "- ") {
		return inner, false
	}
	if groups := repeated.FindStringSubmatch(line); groups != nil {
		u.times, _ = strconv.Atoi(groups[1])
		return content{text: groups[2]}, true
	}
	for _, prefix := range prefixes {
		groups := prefix.FindStringSubmatch(line)
		if groups == nil {
			continue
		}
		inner.text = line[len(groups[0]):]
		for i, name := range prefix.SubexpNames() {
			switch name {
			case "program":
				u.program = groups[i]
			case "stream":
				inner.stream = groups[i]
			case "partial":
				inner.partial = groups[i] != ""
			}
		}
		return inner, true
	}
	return inner, false
}

// dockerPieceBytes is where Docker splits a long line.
const dockerPieceBytes = 16 << 10

// peelDocker reads a line of Docker's json-file driver.
func peelDocker(line string) (inner content, found bool) {
	if !strings.Contains(line, `"log"`) || !gjson.Valid(line) {
		return inner, false
	}
	text, stream := gjson.Get(line, "log"), gjson.Get(line, "stream")
	if text.Type != gjson.String || !stream.Exists() {
		return inner, false
	}
	inner = content{text: text.Str, stream: "stdout"}
	if stream.Str == "stderr" {
		inner.stream = stream.Str
	}
	// A collector that passes these lines on may have dropped their newlines.
	inner.partial = len(text.Str) >= dockerPieceBytes && !strings.HasSuffix(text.Str, "\n")
	return inner, true
}

// join returns a whole line once it has the last piece. It keeps enough of a line that is too long to show that it is.
func (u *unwrapper) join(piece content) (line string, whole bool) {
	held := u.pieces[piece.stream]
	if held == nil && !piece.partial {
		return piece.text, true
	}
	if len(held) <= maxLineBytes {
		held = append(held, piece.text...)
	}
	if piece.partial {
		u.pieces[piece.stream] = held
		return "", false
	}
	delete(u.pieces, piece.stream)
	return string(held), true
}
