package snapshot

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/gofrs/flock"
)

// privateMode is a new file's, since keys may name users and addresses.
const privateMode = 0o600

// maxLinks is how many symbolic links are followed, as in Linux.
const maxLinks = 40

var errInUse = errors.New("is in use by another cellproxy: stop that one first, or give each its own file")

// A file is the path of a snapshot, which this process has to itself. The lock
// is on a second file beside it, because each save puts a new file at the path.
type file struct {
	path string // absolute, and no symbolic link
	lock *flock.Flock
}

// claim locks a path. The file need not exist, but its folder must.
func claim(path string) (*file, error) {
	path, err := resolve(path)
	if err != nil {
		return nil, err
	}
	f := &file{path: path}
	return f, f.holdLock()
}

// resolve follows symbolic links, even to a file that does not exist yet. So a
// save replaces a link's target, and all paths to one file lead to one lock.
func resolve(path string) (string, error) {
	for range maxLinks {
		folder, name := filepath.Split(path)
		resolved, err := filepath.EvalSymlinks(folder + ".")
		if errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("needs the folder %s, which does not exist: create it, or mount its volume", folder)
		}
		if err != nil {
			return "", unreachable(err)
		}
		path = filepath.Join(resolved, name)
		info, err := os.Lstat(path)
		switch {
		case errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().IsRegular():
			return filepath.Abs(path)
		case err != nil:
			return "", unreachable(err)
		case info.Mode()&fs.ModeSymlink == 0:
			return "", errors.New("is a folder or a device: name a file, such as limits.snapshot in a folder")
		}
		if path, err = os.Readlink(path); err != nil {
			return "", unreachable(err)
		}
		if !filepath.IsAbs(path) {
			path = resolved + string(filepath.Separator) + path // Join would apply ".." before the links are followed
		}
	}
	return "", errors.New("is a loop of symbolic links: name a file")
}

func unreachable(err error) error {
	return fmt.Errorf("is out of reach: %w: check the path, and that cellproxy's user may read it", err)
}

func unwritable(err error) error {
	return fmt.Errorf("cannot be written: %w: cellproxy's user must be able to create files in that folder", err)
}

// holdLock takes the lock. If it has it already, it checks that the lock's file
// has not been removed, which would let another process take a new one.
func (f *file) holdLock() error {
	if f.lock != nil {
		held, _ := f.lock.Stat() // SameFile is false after a failure
		current, _ := os.Stat(f.lock.Path())
		if os.SameFile(held, current) {
			return nil
		}
		f.release()
	}
	// NFS gives an exclusive lock only on a file that is open for writing.
	lock := flock.New(f.path+".lock", flock.SetPermissions(privateMode), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	locked, err := lock.TryLock()
	if err != nil {
		return unwritable(err)
	}
	if !locked {
		return errInUse
	}
	f.lock = lock
	return nil
}

// release leaves the lock's file in place. If it were removed, two processes could each lock a file of that name.
func (f *file) release() {
	if f.lock != nil {
		_ = f.lock.Unlock() // the system releases it when the process ends, at the latest
		f.lock = nil
	}
}

// createTemporary replaces any that a killed process has left.
func (f *file) createTemporary() (*os.File, error) {
	path := f.path + ".tmp"
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateMode)
}

// checkWritable fails if no save could ever work. A full disk may have room later.
func (f *file) checkWritable() error {
	temporary, err := f.createTemporary()
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return nil
	}
	if err == nil {
		err = errors.Join(temporary.Close(), os.Remove(temporary.Name()))
	}
	if err != nil {
		return unwritable(err)
	}
	return nil
}

// replace puts what fill writes in the file's place, all at once. The old file
// stays until the new one is whole and on the disk.
func (f *file) replace(fill func(*os.File) error) error {
	if err := f.holdLock(); err != nil {
		return fmt.Errorf("the file %w", err)
	}
	temporary, err := f.createTemporary()
	if err != nil {
		return err
	}
	if old, err := os.Stat(f.path); err == nil {
		// Neither is allowed on every file system, and a save matters more.
		_ = copyOwner(temporary, old)
		_ = temporary.Chmod(old.Mode().Perm())
	}
	err = fill(temporary)
	if err == nil {
		err = temporary.Sync()
	}
	if closeErr := temporary.Close(); err == nil {
		err = closeErr
	}
	if err == nil {
		err = os.Rename(temporary.Name(), f.path)
	}
	if err != nil {
		_ = os.Remove(temporary.Name()) // or else the next save does
		return err
	}
	return syncFolder(filepath.Dir(f.path))
}
