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

func (r reading) equal(other reading) bool {
	return slices.Equal(r.errors.found, other.errors.found) &&
		slices.Equal(r.skipped.found, other.skipped.found) &&
		slices.EqualFunc(r.Files, other.Files, func(a, b File) bool {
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
	s := search{anyName: o.AnyName, visited: map[string]bool{}}
	for _, path := range paths {
		before := len(s.errors.found) + s.met
		s.visit(path)
		if len(s.errors.found)+s.met == before {
			s.Refuse(path, "no rule files in this folder", "add a file whose name ends in .yaml or .yml")
		}
	}
	s.noteSkipped()
	return s.reading
}

// noteSkipped warns of each file that might hold rules, since its traffic would go unlimited.
// It comes after the search, which may yet reach such a file by a link or by its own path.
func (s *search) noteSkipped() {
	for _, path := range s.others {
		if s.skipped.overflow == nil && !s.repeats(path) {
			s.skipped.add(Problem{
				File:   path,
				Cause:  "skipped, as its name does not end in .yaml or .yml",
				Remedy: "rename it if it holds rules, or else move it or start its name with a dot",
			})
		}
	}
}

func (s *search) visit(path string) {
	s.stamps = append(s.stamps, stampOf(path))
	info, err := os.Stat(path)
	switch {
	case err != nil:
		s.unreadable(path, err)
	case !info.IsDir() && !info.Mode().IsRegular():
		// Opening a pipe could block for ever.
		s.Refuse(path, "not a regular file", "save the rules in a file")
	case s.repeats(path):
		s.met++
	case info.IsDir():
		s.folder(path)
	default:
		s.met++
		s.file(path, info.Size())
	}
}

func (s *search) repeats(path string) bool {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	seen := s.visited[path]
	s.visited[path] = true
	return seen
}

func (s *search) folder(path string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		s.unreadable(path, err)
		return
	}
	if s.entries += len(entries); s.entries > maxFolderEntries {
		s.Refuse(path, fmt.Sprintf("more than %d files and folders to search", maxFolderEntries), "keep the rules in a folder of their own")
		return
	}
	for _, entry := range entries {
		// Hidden names are editors' scratch files, and a ConfigMap's ..data and its target,
		// whose files are reached through the visible links beside them.
		if strings.HasPrefix(entry.Name(), ".") || s.entries > maxFolderEntries {
			continue
		}
		child := filepath.Join(path, entry.Name())
		if s.anyName || isYAML(child) || isFolder(child) {
			s.visit(child)
		} else {
			s.others, s.stamps = append(s.others, child), append(s.stamps, stampOf(child))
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

func (s *search) file(path string, size int64) {
	if s.bytes > maxTotalBytes {
		return
	}
	var data []byte
	if size <= maxFileBytes {
		var err error
		if data, err = readAtMost(path, size); err != nil {
			s.unreadable(path, err)
			return
		}
	}
	s.bytes += len(data)
	switch {
	case size > maxFileBytes, len(data) > maxFileBytes:
		s.Refuse(path, fmt.Sprintf("the file is over %d MiB", maxFileBytes>>20), "use wildcards, or split it into several domains")
	case s.bytes > maxTotalBytes:
		s.Refuse(path, fmt.Sprintf("the rule files are over %d MiB in all", maxTotalBytes>>20), "use wildcards, or remove rules")
	default:
		s.Files = append(s.Files, File{path, data})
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

func (s *search) unreadable(path string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	s.Refuse(path, "cannot be read ("+err.Error()+")", "check the path and its permissions")
}
