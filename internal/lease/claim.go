package lease

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
	"weak"
)

const (
	// ClaimExpiry is how long the claim of a host that has died keeps other hosts out.
	ClaimExpiry    = 30 * time.Second
	claimHeartbeat = 2 * time.Second
)

// ErrClaimed is returned for a claim that another process has.
var ErrClaimed = errors.New("claimed by another process")

// Claim takes a lock that excludes the processes of all hosts, or returns ErrClaimed. It does not wait.
//
// Each mount has its own file, named by path and its Mark. That file's lock excludes the processes
// of the mount, and its heartbeat those of other mounts. A claimant looks for the others' files
// after making its own, so of two that come together both may fail, but never both succeed.
func Claim(path string) (release func(), err error) {
	if !ClaimedElsewhere(path).IsZero() {
		return nil, ErrClaimed
	}
	own := path + Mark(filepath.Dir(path))
	file, err := LockCurrent(own, os.O_RDWR|os.O_CREATE, syscall.LOCK_EX|syscall.LOCK_NB)
	// On a shared file system even a call that would create the file fails if its holder removes it meanwhile.
	removed := (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESTALE)) && syscall.Access(filepath.Dir(path), 0) == nil
	if removed || errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, ErrClaimed
	} else if err != nil {
		return nil, err
	}
	release = func() { _, _ = os.Remove(own), Unlock(file) }
	touch(file) // A killed process may have left it.
	if !ClaimedElsewhere(path).IsZero() {
		release()
		return nil, ErrClaimed
	}
	touchEvery(claimHeartbeat, weak.Make(file))
	return release, nil
}

// ClaimedElsewhere returns the last heartbeat of another host that has the claim, or the zero time if none has.
func ClaimedElsewhere(path string) time.Time {
	dir, name := filepath.Dir(path), filepath.Base(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		mark, ok := strings.CutPrefix(entry.Name(), name)
		if !ok || mark != markPattern.FindString(mark) || !isForeign(path+mark) {
			continue
		}
		if seen := modified(path + mark); time.Since(seen) < ClaimExpiry {
			return seen
		}
	}
	return time.Time{}
}

// LockCurrent opens and locks whatever is at path by the time that the lock is granted, as the last
// holder may have removed or replaced it. flag is as for os.OpenFile, and how as for flock(2).
func LockCurrent(path string, flag, how int) (*os.File, error) {
	for {
		file, err := os.OpenFile(path, flag, 0o666)
		if err != nil {
			return nil, err
		}
		err = syscall.Flock(int(file.Fd()), how)
		if err == nil && IsAt(file, path) {
			return file, nil
		}
		_ = file.Close()
		if err != nil && !errors.Is(err, syscall.EINTR) {
			return nil, &fs.PathError{Op: "flock", Path: path, Err: err}
		}
	}
}

// Unlock ends a lock and closes its file. Closing alone may not end it, since a child between fork
// and exec shares the descriptor.
func Unlock(file *os.File) error {
	return errors.Join(syscall.Flock(int(file.Fd()), syscall.LOCK_UN), file.Close())
}

// IsAt reports whether an open file is the one that path names now.
func IsAt(file *os.File, path string) bool {
	a, errA := file.Stat()
	b, errB := os.Stat(path)
	return errA == nil && errB == nil && os.SameFile(a, b)
}
