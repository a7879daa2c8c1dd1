package docs

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
)

// snippetImports are the packages that a snippet may use.
var snippetImports = strings.Fields(`context errors fmt log/slog net/http net/netip time
	github.com/redis/go-redis/v9 github.com/throttled/throttled/v2 google.golang.org/grpc
	./gcra/... ./compat ./lua ./proxy`)

// snippetScope has every name that a snippet may take for granted: from an earlier one, or as the reader's own.
const snippetScope = `var (
	ctx     context.Context
	client  *redis.Client
	store   gcra.Store
	limiter *gcra.Limiter
	limits  *rules.Limiter
	handler http.Handler

	generate  func() int64
	plans     map[string]gcra.Limit
	undecided interface{ Inc() }
	userOf    func(*http.Request) struct{ ID, Plan string }
)`

// unusedName is the one error that a snippet may have, since it leaves the rest to the reader.
var unusedName = regexp.MustCompile(`^declared and not used: | imported (as \w+ )?and not used$`)

func TestDocsGoSnippetsTypeCheck(t *testing.T) {
	list := exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, snippetImports...)...)
	list.Dir, list.Stderr = harness.CheckoutRoot, os.Stderr
	listed, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	header, exports := "package snippet\n", map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		header, exports[path] = header+fmt.Sprintf("import %q\n", path), file
	}
	files := token.NewFileSet()
	config := types.Config{
		Importer: importer.ForCompiler(files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) }),
		Error: func(err error) {
			if !unusedName.MatchString(err.(types.Error).Msg) { //nolint:errorlint // always this type
				t.Error(err)
			}
		},
	}
	checked := 0
	for path, page := range readDocs(t) {
		for _, block := range page.blocks {
			// The snippets about testing are not for users, and need the tests' own packages.
			if block.info != "go" || path == "docs/testing.md" {
				continue
			}
			checked++
			source := fmt.Sprintf("%s%s\nfunc _() error {\n//line %s:%d\n%s\nreturn nil }", header, snippetScope, path, block.line, block.text)
			file, err := parser.ParseFile(files, "", source, 0)
			if err != nil {
				t.Errorf("a snippet must be whole statements: %v", err)
				continue
			}
			_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // config.Error has seen each error
		}
	}
	if checked == 0 {
		t.Error("no page has a snippet")
	}
}
