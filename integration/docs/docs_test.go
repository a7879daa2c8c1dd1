package docs

import (
	"io/fs"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/harness"
	"github.com/cellproxy/cellproxy/internal/dev/testredis"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/proxy"
)

// docs/testing.md says how to write what these tests read.

// A docPage is a Markdown file.
type docPage struct {
	prose  string // with the fenced blocks left out
	blocks []docBlock
}

type docBlock struct {
	info string // what follows the opening fence
	line int    // of the first line inside
	text string
}

var docFence = regexp.MustCompile("(?ms)^( *)```([^\n]*)\n(.*?)^ *```$")

// readDocs returns every Markdown file, by its path from the root.
func readDocs(t *testing.T) map[string]docPage {
	pages, root := map[string]docPage{}, os.DirFS(harness.CheckoutRoot)
	err := fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case (path == ".git" || path == "dist") && entry.IsDir(): // in a git worktree, .git is a file
			return fs.SkipDir
		case err != nil || filepath.Ext(path) != ".md":
			return err
		}
		data, err := fs.ReadFile(root, path)
		text := string(data)
		page := docPage{prose: docFence.ReplaceAllString(text, "")}
		for _, m := range docFence.FindAllStringSubmatchIndex(text, -1) {
			indent, info, body := text[m[2]:m[3]], text[m[4]:m[5]], text[m[6]:m[7]]
			body = strings.ReplaceAll("\n"+body, "\n"+indent, "\n")[1:]
			page.blocks = append(page.blocks, docBlock{info, 1 + strings.Count(text[:m[6]], "\n"), body})
		}
		pages[path] = page
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return pages
}

// A docExample is a command in a console block, with the lines under it.
type docExample struct {
	line            int
	command, output string
	needsRedis7     bool
}

var docCommand = regexp.MustCompile(`^\$ (?:\./)?((?:redis-cli|cellproxy)(?: (?:.*\\\n)*.*)?)\n((?s:.*))`)

func (p docPage) examples() (examples []docExample) {
	for _, block := range p.blocks {
		if block.info != "console" && block.info != "console redis7" {
			continue
		}
		line := block.line
		for entry := range strings.SplitSeq(strings.ReplaceAll(block.text, "\n$ ", "\n\x00$ "), "\x00") {
			if m := docCommand.FindStringSubmatch(entry); m != nil {
				examples = append(examples, docExample{line, strings.ReplaceAll(m[1], "\\\n", ""), m[2], block.info != "console"})
			}
			line += strings.Count(entry, "\n")
		}
	}
	return examples
}

// A docShell runs one page's commands.
type docShell struct {
	t     *testing.T
	ports map[string]string // the documented port → the real one
}

const docRedisPort, docProxyPort, docMetricsPort = "6379", "6380", "9380"

var (
	docPorts      = regexp.MustCompile(`\b(` + docRedisPort + "|" + docProxyPort + "|" + docMetricsPort + `)\b`)
	docAddress    = regexp.MustCompile(` (?:-[hpsu]|--upstream|--listen|--metrics)[ =](\S+)`)
	docOwnAddress = regexp.MustCompile(`^((redis://)?(127\.0\.0\.1|localhost):)?` + docPorts.String() + "$")
	docQuoted     = regexp.MustCompile(`'[^']*'|"(\\.|[^"\\])*"`)
	docComment    = regexp.MustCompile(` +# [^'"]*$`)
	docFigure     = regexp.MustCompile(`~\d+`)
)

func (s *docShell) mapPort(documented, addr string) {
	_, s.ports[documented], _ = net.SplitHostPort(addr)
}

// run returns what a command prints, with the documented ports in it.
func (s *docShell) run(line string) string {
	line = strings.TrimSuffix(docComment.ReplaceAllString(line, ""), " &")
	request, err := resp.NewRequests(strings.NewReader(line+"\n"), func() error { return nil }).Next()
	if err != nil || strings.ContainsAny(docQuoted.ReplaceAllString(line, ""), "|&;<>$`") {
		s.t.Fatalf("%s: this needs a shell, so put it in a sh block", line)
	}
	for _, m := range docAddress.FindAllStringSubmatch(line, -1) {
		if !docOwnAddress.MatchString(m[1]) {
			s.t.Fatalf("%s: %s is not one of the test's servers, so put this in a sh block", line, m[1])
		}
	}
	program, args := request.Args[0], slices.Clone(request.Args[1:])
	if program == "redis-cli" && !slices.Contains(args, "-p") {
		args = append([]string{"-p", docRedisPort}, args...)
	}
	serves := program == "cellproxy" && !slices.Contains(args, "--help") && !slices.Contains(args, "--version") &&
		(len(args) == 0 || args[0] == "serve" || strings.HasPrefix(args[0], "-"))
	if serves {
		s.ports[docProxyPort], s.ports[docMetricsPort] = "0", "0"
	}
	for i, arg := range args {
		args[i] = docPorts.ReplaceAllStringFunc(arg, func(port string) string { return s.ports[port] })
	}
	var output string
	switch {
	case program == "redis-cli":
		// Its output is no terminal, so it must be told to write as for one.
		output = printedAtRoot(s.t, exec.Command(harness.NeedProgram(s.t, "redis-cli"), append([]string{"--no-raw"}, args...)...))
	case serves:
		output = s.serve(args)
	default:
		cmd := harness.Command(s.t, args...)
		cmd.Env = append(cmd.Environ(), "CELLPROXY_LISTEN=127.0.0.1:"+s.ports[docProxyPort])
		output = printedAtRoot(s.t, cmd)
	}
	for documented, port := range s.ports {
		output = regexp.MustCompile(":"+port+`\b`).ReplaceAllString(output, ":"+documented)
	}
	return output
}

// serve starts a proxy that takes the place of the page's, and returns the line in which it says so.
func (s *docShell) serve(args []string) string {
	cmd := harness.Command(s.t, args...)
	cmd.Dir, cmd.Env = harness.CheckoutRoot, append(cmd.Environ(), "CELLPROXY_METRICS=127.0.0.1:0")
	p := harness.StartProcess(s.t, cmd)
	s.mapPort(docProxyPort, p.Address)
	s.mapPort(docMetricsPort, harness.MetricsAddr(s.t, p))
	for line := range strings.Lines(p.Logs.String()) {
		if harness.Listening.MatchString(line) {
			return line
		}
	}
	return ""
}

func printedAtRoot(t *testing.T, cmd *exec.Cmd) string {
	cmd.Dir = harness.CheckoutRoot
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil { // a page may show a failure, but the command must start
		t.Fatal(err)
	}
	return string(output)
}

// shows reports whether a page's text stands for the output. A page may leave the output out, unless it is an error.
func (e docExample) shows(output string) bool {
	output, want := strings.TrimSpace(output), strings.TrimSpace(e.output)
	if want == "" {
		return !strings.HasPrefix(output, "(error)") && !strings.HasPrefix(output, "ERROR,") && !strings.HasPrefix(output, "cellproxy: ")
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*")
	return regexp.MustCompile("(?s)^" + docFigure.ReplaceAllString(pattern, `\d+`) + "$").MatchString(output)
}

func TestDocsShowRealOutput(t *testing.T) {
	found := 0
	for path, page := range readDocs(t) {
		examples := page.examples()
		if found += len(examples); len(examples) == 0 {
			continue
		}
		t.Run(path, func(t *testing.T) {
			server := testredis.Start(t)
			p := harness.StartProxy(t, proxy.Config{Upstream: server.Addr, Rules: harness.ExampleRules})
			web := httptest.NewServer(p.Handler())
			defer web.Close()
			shell := &docShell{t: t, ports: map[string]string{}}
			shell.mapPort(docRedisPort, server.Addr)
			shell.mapPort(docProxyPort, p.Address)
			shell.mapPort(docMetricsPort, web.Listener.Addr().String())
			for _, e := range examples {
				if e.needsRedis7 && !server.AtLeast(7, 0) {
					continue
				}
				if output := shell.run(e.command); !e.shows(output) {
					t.Errorf("%s:%d: %s\nprints:\n%sbut the page has:\n%s", path, e.line, e.command, output, e.output)
				}
			}
		})
	}
	if found == 0 {
		t.Error("no page has an example")
	}
}

var (
	docHeading     = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	docPunctuation = regexp.MustCompile(`[^\pL\pN_ -]`)
	docCodeSpan    = regexp.MustCompile("`[^`\n]*`")
	docLink        = regexp.MustCompile(`(?m)\]\(([^)\s]+)|^\[[^\]]+\]: +(\S+)`)
)

// anchors names the headings as GitHub does.
func (p docPage) anchors() (anchors []string) {
	seen := map[string]int{}
	for _, m := range docHeading.FindAllStringSubmatch(p.prose, -1) {
		anchor := strings.ReplaceAll(docPunctuation.ReplaceAllString(strings.ToLower(m[1]), ""), " ", "-")
		if seen[anchor]++; seen[anchor] > 1 {
			anchor += "-" + strconv.Itoa(seen[anchor]-1)
		}
		anchors = append(anchors, anchor)
	}
	return anchors
}

func TestDocsLinksResolve(t *testing.T) {
	pages := readDocs(t)
	for path, page := range pages {
		for _, m := range docLink.FindAllStringSubmatch(docCodeSpan.ReplaceAllString(page.prose, ""), -1) {
			link, err := url.Parse(m[1] + m[2])
			if err != nil {
				t.Errorf("%s: %v", path, err)
			}
			if err != nil || link.IsAbs() {
				continue
			}
			target := path
			if link.Path != "" {
				target = filepath.Join(filepath.Dir(path), link.Path)
			}
			_, err = os.Stat(filepath.Join(harness.CheckoutRoot, target))
			switch linked, isPage := pages[target]; {
			case err != nil:
				t.Errorf("%s links to %s, which does not exist", path, link)
			case isPage && link.Fragment != "" && !slices.Contains(linked.anchors(), link.Fragment):
				t.Errorf("%s links to %s, but that page has only %s", path, link, linked.anchors())
			}
		}
	}
}
