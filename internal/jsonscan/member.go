package jsonscan

import "bytes"

// maxWord is longer than any name in a rule's path.
const maxWord = 1025

// A memberScanner reads JSON values one after another. It checks no syntax.
type memberScanner struct {
	path  []string
	found string

	// depth counts the objects and arrays that are open. The outermost onPath of them are
	// the objects that lead to the member. Names and values matter only where the two are equal.
	depth, onPath int
	// word is the name or the value being read, and wanted says that it is the value of the path's next name.
	word   []byte
	wanted bool

	inString, escaped bool
}

// restart drops a value that has not ended.
func (m *memberScanner) restart() { *m = memberScanner{path: m.path, found: m.found, word: m.word[:0]} }

func (m *memberScanner) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if m.inString {
			rest = m.readString(rest)
		} else {
			m.readByte(rest[0])
			rest = rest[1:]
		}
	}
	return len(p), nil
}

// readString reads up to a string's end or its next backslash, and returns what follows.
func (m *memberScanner) readString(p []byte) (rest []byte) {
	if m.escaped {
		m.escaped = false
		m.addToWord(p[:1])
		return p[1:]
	}
	end := bytes.IndexAny(p, `"\`)
	switch {
	case end < 0:
		m.addToWord(p)
		return nil
	case p[end] == '"':
		m.inString = false
		m.addToWord(p[:end])
	default:
		m.escaped = true
		m.addToWord(p[:end+1])
	}
	return p[end+1:]
}

func (m *memberScanner) readByte(b byte) {
	switch b {
	case ' ', '\t', '\r', '\n':
	case '"':
		m.inString = true
	case ':':
		m.wanted = m.isOnPath() && string(m.word) == m.path[m.onPath-1]
		m.word = m.word[:0]
	case '{':
		if m.depth == 0 || m.wanted && m.onPath < len(m.path) {
			m.onPath++
		}
		m.depth, m.wanted = m.depth+1, false
	case '[':
		m.depth, m.wanted = m.depth+1, false
	case ',':
		m.endValue()
	case '}', ']':
		m.endValue()
		m.depth = max(0, m.depth-1)
		m.onPath = min(m.onPath, m.depth)
	default:
		m.addToWord([]byte{b})
	}
}

func (m *memberScanner) isOnPath() bool { return m.depth > 0 && m.depth == m.onPath }

func (m *memberScanner) addToWord(p []byte) {
	if m.isOnPath() {
		m.word = appendUpTo(m.word, p, maxWord)
	}
}

func (m *memberScanner) endValue() {
	if m.wanted && m.onPath == len(m.path) && string(m.word) != "null" {
		m.found = string(m.word)
	}
	m.word, m.wanted = m.word[:0], false
}
