// Package lease tells the files of live processes from those of dead ones, also where several hosts
// share a folder, and gives a process folders that the next one removes if the first is killed.
//
// A free lock proves that its owner is dead only to processes of the same mount: NFS and Lustre do
// not share the locks of folders, and some mounts share none. So a locked file carries its mount's
// Mark in its name, and has a heartbeat in its modification time, by which other mounts go.
package lease

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// Dir is a folder that is in use for as long as this process holds its lock.
type Dir struct {
	Path   string
	mode   fs.FileMode
	remove func(path string) error

	mu   sync.Mutex
	lock *os.File
	// made counts the times that the folder was made.
	made int
}

// New calls remove on each folder in parent that has the prefix and whose owner has died, and then
// makes one for this process. Its Path is absolute.
func New(parent, prefix string, mode fs.FileMode, remove func(path string) error) (*Dir, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	Sweep(parent, syscall.LOCK_EX, func(entry fs.FileInfo) bool { return entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) }, remove)
	d := &Dir{Path: filepath.Join(parent, prefix+strings.ToLower(rand.Text()[:8])+Mark(parent)), mode: mode, remove: remove}
	if _, err := d.Renew(); err != nil {
		return nil, err
	}
	return d, nil
}

// Renew makes the folder again if someone has deleted it. The number that it returns changes each
// time that it does.
func (d *Dir) Renew() (generation int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if syscall.Access(d.Path, 0) == nil {
		return d.made, nil
	}
	if err := os.MkdirAll(filepath.Dir(d.Path), d.mode); err != nil {
		return 0, err
	}
	// The parent's lock keeps a folder from being swept between its making and its locking.
	guard, err := Lock(filepath.Dir(d.Path), syscall.LOCK_EX)
	if err != nil {
		return 0, err
	}
	defer func() { _ = guard.Close() }()
	if err := os.Mkdir(d.Path, d.mode); err != nil {
		return 0, err
	}
	_ = d.lock.Close() // There is none the first time.
	if d.lock, err = Lock(d.Path, syscall.LOCK_EX); err != nil {
		return 0, errors.Join(err, os.Remove(d.Path))
	}
	KeepAlive(d.lock)
	d.made++
	return d.made, nil
}

// Sweep calls remove on each entry of parent that matches and is neither locked nor in use Elsewhere.
// It holds the lock of parent meanwhile, taken as how says, and does nothing if it cannot have that lock.
// What cannot be removed now is left for the next sweep.
func Sweep(parent string, how int, matches func(fs.FileInfo) bool, remove func(path string) error) {
	guard, err := Lock(parent, how)
	if err != nil {
		return
	}
	defer func() { _ = guard.Close() }()
	entries, _ := guard.Readdir(0)
	for _, entry := range entries {
		if path := filepath.Join(parent, entry.Name()); matches(entry) && !Elsewhere(path) {
			if unused, err := Lock(path, syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
				_, _ = remove(path), unused.Close()
			}
		}
	}
}

// Lock opens a file or a folder and locks it, with how as for flock(2). Closing it ends the lock.
func Lock(path string, how int) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
		// NFS gives an exclusive lock only on a file that is open for writing.
		if file, err := LockCurrent(path, os.O_RDWR, how); !errors.Is(err, fs.ErrPermission) {
			return file, err
		}
	}
	return LockCurrent(path, os.O_RDONLY, how)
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
