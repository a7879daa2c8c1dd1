//go:build !unix

package rules

import "os"

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{path: path}
	}
	return stamp{path: path, size: info.Size(), changed: info.ModTime().UnixNano()}
}
