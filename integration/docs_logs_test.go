package integration

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

type logMessage struct{ level, text string }

// logLevels has the level of each method that logs.
var logLevels = map[string]string{"Info": "info", "Warn": "warn", "WarnRarely": "warn", "warnOnce": "warn", "Error": "error"}

// messageOf returns what a call logs, with "..." for each part that is not a literal.
// It reports false for any other call, and for a message that is made elsewhere.
func messageOf(call *ast.CallExpr) (logMessage, bool) {
	method, ok := call.Fun.(*ast.SelectorExpr)
	if !ok || logLevels[method.Sel.Name] == "" {
		return logMessage{}, false
	}
	position := 0
	if name := method.Sel.Name; name == "WarnRarely" || name == "warnOnce" {
		position = 1
	} else if receiver := strings.ToLower(types.ExprString(method.X)); !strings.HasSuffix(receiver, "log") {
		return logMessage{}, false
	}
	text := literalText(call.Args[position])
	return logMessage{logLevels[method.Sel.Name], text}, text != "..."
}

func literalText(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.BasicLit:
		text, _ := strconv.Unquote(e.Value)
		return text
	case *ast.BinaryExpr:
		return literalText(e.X) + literalText(e.Y)
	}
	return "..."
}

// loggedMessages reads the server's source.
func loggedMessages(t *testing.T) (messages []logMessage) {
	visit := func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && entry.Name() == "dev":
			return fs.SkipDir
		case !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if call, ok := node.(*ast.CallExpr); ok {
				if message, ok := messageOf(call); ok {
					messages = append(messages, message)
				}
			}
		}
		return nil
	}
	for _, folder := range []string{"cmd", "internal", "proxy"} {
		if err := filepath.WalkDir(filepath.Join(checkoutRoot, folder), visit); err != nil {
			t.Fatal(err)
		}
	}
	return messages
}

var logRow = regexp.MustCompile(`(?m)^\| (.+) \| (info|warn|error) \|`)

func TestDocsListEveryLogMessage(t *testing.T) {
	_, table, _ := strings.Cut(readDocs(t)["docs/operations.md"].prose, "\n## Logs\n")
	var documented []logMessage
	for _, row := range logRow.FindAllStringSubmatch(table, -1) {
		for _, span := range docCodeSpan.FindAllString(row[1], -1) {
			documented = append(documented, logMessage{row[2], strings.Trim(span, "`")})
		}
	}
	logged := loggedMessages(t)
	if len(logged) == 0 {
		t.Fatal("found no call that logs")
	}
	describes := func(row, m logMessage) bool { return row.level == m.level && matches(m.text, row.text) }
	for _, m := range logged {
		if !slices.ContainsFunc(documented, func(row logMessage) bool { return describes(row, m) }) {
			t.Errorf("the table of logs in docs/operations.md lacks %q, at level %s", m.text, m.level)
		}
	}
	for _, row := range documented {
		if !slices.ContainsFunc(logged, func(m logMessage) bool { return describes(row, m) }) {
			t.Errorf("docs/operations.md lists %q at level %s, which nothing logs", row.text, row.level)
		}
	}
}
