package integration

import (
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// imitateRedisCLI does what redis-cli does at a terminal, for the options that the docs use.
func imitateRedisCLI(t *testing.T, args []string) string {
	t.Helper()
	flags := flag.NewFlagSet("redis-cli", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	port, script := flags.String("p", "", ""), flags.String("eval", "", "")
	csv, repeat := flags.Bool("csv", false, ""), flags.Int("r", 1, "")
	if err := flags.Parse(args); err != nil || flags.NArg() == 0 {
		t.Fatalf("redis-cli %s: give a command, and only -p, -r, --csv and --eval, or use a sh block", args)
	}
	args = flags.Args()
	if *script != "" {
		text, err := os.ReadFile(filepath.Join(checkoutRoot, *script))
		if err != nil {
			t.Fatal(err)
		}
		comma := slices.Index(append(args, ","), ",")
		args = slices.Concat([]string{"EVAL", string(text), strconv.Itoa(comma)}, args[:comma], args[min(comma+1, len(args)):])
	}
	w := dial(t, net.JoinHostPort("127.0.0.1", *port))
	defer w.Close()
	var out strings.Builder
	for range *repeat {
		w.write(resp.AppendCommand(nil, args...))
		if *csv {
			fmt.Fprintln(&out, cliCSV(w.value()))
		} else {
			fmt.Fprintln(&out, cliTerminal(w.value()))
		}
	}
	return out.String()
}

func cliTerminal(v resp.Value) string {
	switch {
	case v.Null:
		return "(nil)"
	case v.IsError():
		return "(error) " + v.Text
	case v.Type == ':':
		return "(integer) " + v.Text
	case v.Type == '+':
		return v.Text
	case v.Type == '$':
		return strconv.Quote(v.Text)
	case len(v.Items) == 0:
		return "(empty array)"
	}
	width := len(strconv.Itoa(len(v.Items)))
	lines := make([]string, len(v.Items))
	for i, item := range v.Items {
		lines[i] = fmt.Sprintf("%*d) %s", width, i+1, strings.ReplaceAll(cliTerminal(item), "\n", "\n"+strings.Repeat(" ", width+2)))
	}
	return strings.Join(lines, "\n")
}

func cliCSV(v resp.Value) string {
	switch {
	case v.Null:
		return "NULL"
	case v.IsError():
		return "ERROR," + strconv.Quote(v.Text)
	case v.Type == ':':
		return v.Text
	case v.Type != '*':
		return strconv.Quote(v.Text)
	}
	fields := make([]string, len(v.Items))
	for i, item := range v.Items {
		fields[i] = cliCSV(item)
	}
	return strings.Join(fields, ",")
}
