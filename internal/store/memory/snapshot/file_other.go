//go:build !unix

package snapshot

import (
	"errors"
	"io/fs"
	"os"
)

func copyOwner(*os.File, fs.FileInfo) error { return errors.ErrUnsupported }

// syncFolder does nothing, as only Unix can sync a folder.
func syncFolder(string) error { return nil }
