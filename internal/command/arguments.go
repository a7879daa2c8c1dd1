package command

import (
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// argument.lua in package script is this file's twin.

var oneLine = strings.NewReplacer("\r", " ", "\n", " ", "\x00", " ")

// echo makes a client's text fit for an error reply.
func echo(text string) string { return oneLine.Replace(text[:min(len(text), 128)]) }

func quote(text string) string { return "'" + echo(text) + "'" }

// is reports whether text is the keyword, in any case. The lengths keep
// Unicode's folds, such as the Kelvin sign, from matching.
func is(text, keyword string) bool {
	return len(text) == len(keyword) && strings.EqualFold(text, keyword)
}

// integer reads the named argument: decimal digits, with an optional plus sign, or
// a minus sign where least is negative.
func integer(name, text string, least, most int64) (int64, error) {
	n, ok := parseInteger(text)
	if !ok || text[0] == '-' && least >= 0 || n < least || n > most {
		return 0, argumentError("ERR " + name + " must be a whole number from " + strconv.FormatInt(least, 10) +
			" to " + strconv.FormatInt(most, 10) + ", not " + quote(text))
	}
	return n, nil
}

// parseInteger takes what Rust's i64 does. Atoi has a fast path that ParseInt lacks.
func parseInteger(text string) (int64, bool) {
	if n, err := strconv.Atoi(text); err == nil {
		return int64(n), true
	}
	n, err := strconv.ParseInt(text, 10, 64)
	return n, err == nil
}

// duration reads the named argument, in milliseconds.
func duration(name, text string, least int64) (int64, error) {
	n, err := algorithm.ParsePeriod(text, least)
	if err != nil {
		return 0, argumentError("ERR " + name + " must be whole seconds, or a whole number with ms, s, m, h or d, from " +
			strconv.FormatInt(least, 10) + "ms to 200 years, not " + quote(text))
	}
	return n, nil
}

// noValue is the error for an option at the end of the arguments.
func noValue(option string) error { return argumentError("ERR " + option + " needs a value after it") }

func givenTwice(option string) error {
	return argumentError("ERR " + option + " is given twice: remove one")
}

// unknown is the error for text that is none of the choices.
func unknown(kind, text, choices string) error {
	return argumentError("ERR unknown " + kind + " " + quote(text) + ": use " + choices)
}

// appendIntegers appends an array of integers in RESP. There are at most nine.
func appendIntegers(dst []byte, numbers ...int64) []byte {
	dst = append(dst, '*', '0'+byte(len(numbers)), '\r', '\n')
	for _, n := range numbers {
		dst = append(strconv.AppendInt(append(dst, ':'), n, 10), '\r', '\n')
	}
	return dst
}
