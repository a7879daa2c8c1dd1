package released

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

const (
	// releasedCommit is the last release. Move it forward with each new one.
	releasedCommit = "dcc41bfed43e6c64cca8771ac3609cee507bafc4"
	// firstCommit is the first release, whose stored state must open for good.
	firstCommit = "00b316aa986c8c39f354cb341f79731f62fc3503"
)

const checkoutRoot = "../../.."

// scratchDir holds the releases' sources and the binaries.
var scratchDir string

func TestMain(m *testing.M) {
	var err error
	if scratchDir, err = os.MkdirTemp("", "cellproxy-released-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := testredis.Main(m)
	_ = os.RemoveAll(scratchDir)
	os.Exit(code)
}

// A tree is one version of the project, built.
type tree struct {
	name   string
	dir    string
	binary string
}

var errNoHistory = errors.New("the released commit is not in git's history: test in a full clone, or run git fetch --unshallow")

var (
	buildCurrent  = sync.OnceValues(func() (tree, error) { return build("current", checkoutRoot) })
	buildReleased = sync.OnceValues(func() (tree, error) { return buildCommit("released", releasedCommit) })
	buildFirst    = sync.OnceValues(func() (tree, error) { return buildCommit("first", firstCommit) })
)

func currentTree(t *testing.T) tree {
	t.Helper()
	current, err := buildCurrent()
	must(t, err)
	return current
}

func releasedTree(t *testing.T) tree { return fromHistory(t, buildReleased) }

func firstTree(t *testing.T) tree { return fromHistory(t, buildFirst) }

func fromHistory(t *testing.T, build func() (tree, error)) tree {
	t.Helper()
	release, err := build()
	required, _ := strconv.ParseBool(os.Getenv("CELLPROXY_TEST_REQUIRE"))
	if errors.Is(err, errNoHistory) && !required {
		t.Skip(err)
	}
	must(t, err)
	return release
}

func buildCommit(name, commit string) (tree, error) {
	if _, err := run(checkoutRoot, "git", "cat-file", "-e", commit); err != nil {
		return tree{}, fmt.Errorf("%w (%w)", errNoHistory, err)
	}
	archive, source := filepath.Join(scratchDir, name+".tar"), name+"-source"
	if _, err := run(checkoutRoot, "git", "archive", "--prefix="+source+"/", "--output="+archive, commit); err != nil {
		return tree{}, err
	}
	if _, err := run(scratchDir, "tar", "-xf", archive); err != nil {
		return tree{}, err
	}
	return build(name, filepath.Join(scratchDir, source))
}

func build(name, dir string) (tree, error) {
	built := tree{name: name, dir: dir, binary: filepath.Join(scratchDir, name)}
	_, err := run(dir, "go", "build", "-buildvcs=false", "-o", built.binary, "./cmd/cellproxy")
	return built, err
}

// run returns what a program prints.
func run(dir, program string, args ...string) (string, error) {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return string(output), nil
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
