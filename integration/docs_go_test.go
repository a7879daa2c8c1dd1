package integration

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
)

// snippetImports are the packages that a snippet may use, and snippetScope the variables.
var snippetImports = strings.Fields(`context errors fmt log/slog net/http net/netip time
	github.com/redis/go-redis/v9 github.com/throttled/throttled/v2 google.golang.org/grpc ../gcra/... ../compat ../lua ../proxy`)

const snippetScope = `var (ctx context.Context; client *redis.Client; store gcra.Store; limiter *gcra.Limiter; handler http.Handler)`

// applicationName is the error for a name of the reader's own, such as userOf. One in a package has a dot.
var applicationName = regexp.MustCompile(`^undefined: \w+$`)

func TestDocsGoSnippetsTypeCheck(t *testing.T) {
	list := exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}} {{.Export}}"}, snippetImports...)...)
	list.Stderr = os.Stderr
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
			// Soft errors are such as an unused variable.
			if e := err.(types.Error); !e.Soft && !applicationName.MatchString(e.Msg) { //nolint:errorlint // always this type
				t.Error(err)
			}
		},
	}
	pages := readDocs(t)
	for _, path := range []string{"README.md", "docs/go.md", "docs/http.md"} {
		for _, block := range pages[path].blocks {
			if block.info != "go" {
				continue
			}
			source := fmt.Sprintf("%s%s\nfunc _() error {\n//line %s:%d\n%s\nreturn nil }", header, snippetScope, path, block.line, block.text)
			file, err := parser.ParseFile(files, "", source, 0)
			if err != nil {
				t.Errorf("a snippet must be whole statements: %v", err)
				continue
			}
			_, _ = config.Check("snippet", files, []*ast.File{file}, nil) // config.Error has seen each error
		}
	}
}
