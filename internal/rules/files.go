package rules

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	maxFileBytes     = 4 << 20
	maxTotalBytes    = 16 << 20
	maxFolderEntries = 10_000
)

// A reading is what the rule files held at one time.
type reading struct {
	Input
	// stamps has each path that was looked at, as it was just before that.
	stamps []stamp
}

// A stamp changes whenever a file or folder does, or its path leads to another. It costs less than a read.
type stamp struct {
	path          string
	inode         uint64
	size, changed int64
}

func (s reading) equal(other reading) bool {
	return slices.Equal(s.errors.found, other.errors.found) &&
		slices.Equal(s.skipped.found, other.skipped.found) &&
		slices.EqualFunc(s.Files, other.Files, func(a, b File) bool {
			return a.Path == b.Path && bytes.Equal(a.Data, b.Data)
		})
}

// A search gathers a reading.
type search struct {
	reading
	anyName bool
	visited map[string]bool // by real path, so that links can neither repeat a file nor loop
	met     int             // rule files, readable or not
	others  []string        // files in folders that are not named as rule files are
	entries int
	bytes   int
}

func (o Options) readFiles(paths ...string) reading {
	w := search{anyName: o.AnyName, visited: map[string]bool{}}
	for _, path := range paths {
		before := len(w.errors.found) + w.met
		w.visit(path)
		if len(w.errors.found)+w.met == before {
			w.Refuse(path, "no rule files in this folder", "add a file whose name ends in .yaml or .yml")
		}
	}
	w.noteSkipped()
	return w.reading
}

// noteSkipped warns of each file that might hold rules, since its traffic would go unlimited.
// It comes after the search, which may yet reach such a file by a link or by its own path.
func (w *search) noteSkipped() {
	for _, path := range w.others {
		if w.skipped.overflow == nil && !w.repeats(path) {
			w.skipped.add(Problem{
				File:   path,
				Cause:  "skipped, as its name does not end in .yaml or .yml",
				Remedy: "rename it if it holds rules, or else move it or start its name with a dot",
			})
		}
	}
}

func (w *search) visit(path string) {
	w.stamps = append(w.stamps, stampOf(path))
	info, err := os.Stat(path)
	if err != nil {
		w.unreadable(path, err)
		return
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		// Opening a pipe could block for ever.
		w.Refuse(path, "not a regular file", "save the rules in a file")
		return
	}
	if w.repeats(path) {
		w.met++
		return
	}
	if info.IsDir() {
		w.folder(path)
	} else {
		w.met++
		w.file(path, info.Size())
	}
}

func (w *search) repeats(path string) bool {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	seen := w.visited[path]
	w.visited[path] = true
	return seen
}

func (w *search) folder(path string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		w.unreadable(path, err)
		return
	}
	if w.entries += len(entries); w.entries > maxFolderEntries {
		w.Refuse(path, fmt.Sprintf("more than %d files and folders to search", maxFolderEntries), "keep the rules in a folder of their own")
		return
	}
	for _, entry := range entries {
		// Hidden names are editors' scratch files, and a ConfigMap's ..data and its target,
		// whose files are reached through the visible links beside them.
		if strings.HasPrefix(entry.Name(), ".") || w.entries > maxFolderEntries {
			continue
		}
		child := filepath.Join(path, entry.Name())
		if w.anyName || isYAML(child) || isFolder(child) {
			w.visit(child)
		} else {
			w.others, w.stamps = append(w.others, child), append(w.stamps, stampOf(child))
		}
	}
}

func isYAML(path string) bool {
	ext := strings.ToLower(filepath.Ext(path))
	return ext == ".yaml" || ext == ".yml"
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (w *search) file(path string, size int64) {
	if w.bytes > maxTotalBytes {
		return
	}
	var data []byte
	if size <= maxFileBytes {
		var err error
		if data, err = readAtMost(path, size); err != nil {
			w.unreadable(path, err)
			return
		}
	}
	w.bytes += len(data)
	switch {
	case size > maxFileBytes, len(data) > maxFileBytes:
		w.Refuse(path, fmt.Sprintf("the file is over %d MiB", maxFileBytes>>20), "use wildcards, or split it into several domains")
	case w.bytes > maxTotalBytes:
		w.Refuse(path, fmt.Sprintf("the rule files are over %d MiB in all", maxTotalBytes>>20), "use wildcards, or remove rules")
	default:
		w.Files = append(w.Files, File{path, data})
	}
}

// readAtMost stops just past maxFileBytes.
func readAtMost(path string, expected int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, expected+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(f, maxFileBytes+1))
	return data.Bytes(), errors.Join(err, f.Close())
}

func (w *search) unreadable(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	w.Refuse(path, "cannot be read ("+err.Error()+")", "check the path and its permissions")
}
