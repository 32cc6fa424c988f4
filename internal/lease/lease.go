// Package lease gives a process folders that the next process removes if the first is killed.
package lease

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Dir is a folder that is in use for as long as this process holds its lock.
type Dir struct {
	Path   string
	lock   *os.File
	remove func(path string) error
}

// New calls remove on each folder in parent that has the prefix and whose owner has died, and then
// makes one for this process.
func New(parent, prefix string, mode fs.FileMode, remove func(path string) error) (*Dir, error) {
	if err := os.MkdirAll(parent, mode); err != nil {
		return nil, err
	}
	// The parent's lock keeps a folder from being swept between its making and its locking.
	guard, err := lock(parent, syscall.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer func() { _ = guard.Close() }()
	entries, err := os.ReadDir(parent)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if path := filepath.Join(parent, entry.Name()); entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			if dead, err := lock(path, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
				_ = remove(path) // What cannot go now is tried again at the next start.
				_ = dead.Close()
			}
		}
	}
	d := &Dir{Path: filepath.Join(parent, prefix+strings.ToLower(rand.Text()[:8])), remove: remove}
	if err := os.Mkdir(d.Path, mode); err != nil {
		return nil, err
	}
	if d.lock, err = lock(d.Path, syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, os.Remove(d.Path))
	}
	return d, nil
}

func lock(path string, how int) (*os.File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(file.Fd()), how); err != nil {
		return nil, errors.Join(&fs.PathError{Op: "flock", Path: path, Err: err}, file.Close())
	}
	return file, nil
}

// Close removes the folder.
func (d *Dir) Close() error { return errors.Join(d.remove(d.Path), d.lock.Close()) }

// RemoveAll is os.RemoveAll for a tree in which folders may have had their permissions taken away.
func RemoveAll(path string) error {
	if os.RemoveAll(path) == nil {
		return nil
	}
	if root, err := os.OpenRoot(path); err == nil {
		unlock(root)
	}
	return os.RemoveAll(path)
}

// unlock closes root. It goes by descriptor, since the tree may be deeper than a path can name.
func unlock(root *os.Root) {
	defer func() { _ = root.Close() }()
	entries, _ := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() && root.Chmod(entry.Name(), 0o700) == nil {
			if child, err := root.OpenRoot(entry.Name()); err == nil {
				unlock(child)
			}
		}
	}
}
