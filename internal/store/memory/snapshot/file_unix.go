//go:build unix

package snapshot

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives a file another's group and then its owner, which only root may do.
func copyOwner(to *os.File, from fs.FileInfo) error {
	stat := from.Sys().(*syscall.Stat_t)
	return errors.Join(to.Chown(-1, int(stat.Gid)), to.Chown(int(stat.Uid), -1))
}

// syncFolder makes a rename outlast a loss of power, where the file system can.
func syncFolder(path string) error {
	folder, err := os.Open(path)
	if err != nil {
		return err
	}
	defer folder.Close()
	err = folder.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}
