package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/reprise/reprise/internal/lease"
)

// ErrInUse is returned for an entry that a live process holds.
var ErrInUse = errors.New("in use by a running process")

// Entry describes what is in the cache.
type Entry struct {
	Ref
	Note
	// Used is when a process last took hold of it.
	Used    time.Time
	Retired bool
}

// List returns every entry, least recently used first.
func (c *Cache) List() ([]Entry, error) {
	paths, err := fs.Glob(os.DirFS(filepath.Join(c.dir, "entries")), "*/*")
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, path := range paths {
		ref := Ref{filepath.Dir(path), filepath.Base(path)}
		info, err := os.Stat(c.folder(ref))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		note, err := c.note(ref)
		if err != nil {
			note = Note{Size: diskUse(c.folder(ref))}
		}
		entries = append(entries, Entry{ref, note, info.ModTime(), c.Retired(ref)})
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return a.Used.Compare(b.Used) })
	return entries, nil
}

// InUse reports whether any process holds an entry.
func (c *Cache) InUse(ref Ref) bool {
	f, err := lease.Lock(c.folder(ref), syscall.LOCK_EX|syscall.LOCK_NB)
	if err == nil {
		_ = lease.Unlock(f)
	}
	return errors.Is(err, syscall.EWOULDBLOCK) || c.heldElsewhere(ref)
}

// Remove deletes an entry, or returns ErrInUse or ErrNeeded.
func (c *Cache) Remove(ref Ref) error {
	return c.removeIdle(c.folder(ref), func() bool { return c.heldElsewhere(ref) }, func() bool { return c.hasChildren(ref) })
}

// removeIdle deletes a file or folder, or returns ErrInUse if it is locked or another host uses it.
func (c *Cache) removeIdle(dir string, usedElsewhere, needed func() bool) error {
	if usedElsewhere() {
		return ErrInUse
	}
	f, err := lease.Lock(dir, syscall.LOCK_EX|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrInUse
	} else if err != nil {
		return ignoreMissing(err)
	}
	defer func() { _ = lease.Unlock(f) }()
	if needed() {
		return ErrNeeded
	}
	trash := c.tempName()
	if err := os.Rename(dir, trash); err != nil {
		return ignoreMissing(err)
	}
	if usedElsewhere() && os.Rename(trash, dir) == nil { // That host took hold of it just now.
		return ErrInUse
	}
	return lease.RemoveAll(trash)
}

// removeLeftover is removeIdle for a draft or a lock.
func (c *Cache) removeLeftover(path string) error {
	return c.removeIdle(path, func() bool { return lease.Elsewhere(path) }, func() bool { return false })
}

// Evict takes a bad entry out at once, even if it is held. Its space is freed when it no longer is.
func (c *Cache) Evict(ref Ref) error {
	c.Release(ref)
	trash := c.tempName()
	if err := os.Rename(c.folder(ref), trash); err != nil {
		return ignoreMissing(err)
	}
	if err := c.removeLeftover(trash); !errors.Is(err, ErrInUse) {
		return err
	}
	return nil
}

// Collect removes the idle ones of some entries, in their order, until at most limit bytes of them
// remain, and sweeps up after dead processes. Retired ones go whatever the limit, and a parent
// only after its children. It returns the entries that it removed.
func (c *Cache) Collect(entries []Entry, limit int64) (removed []Entry, err error) {
	var total int64
	for _, e := range entries {
		total += e.Size
	}
	waiting := map[Ref]Entry{}
	for _, e := range entries {
		for due := true; due && (total > limit || limit <= 0 || e.Retired); e, due = waiting[e.Parent] {
			if err := c.Remove(e.Ref); isBusy(err) {
				waiting[e.Ref] = e
				break
			} else if err != nil {
				return removed, err
			}
			c.forgetChild(e.Ref, e.Parent)
			delete(waiting, e.Ref)
			total -= e.Size
			removed = append(removed, e)
		}
	}
	return removed, c.sweep()
}

func (c *Cache) sweep() error {
	lease.Sweep(filepath.Join(c.dir, holdsDir), syscall.LOCK_EX, fs.FileInfo.IsDir, os.RemoveAll)
	var errs []error
	for _, sub := range []string{"tmp", "locks", "keys"} {
		names, err := os.ReadDir(filepath.Join(c.dir, sub))
		errs = append(errs, err)
		for _, name := range names {
			path := filepath.Join(c.dir, sub, name.Name())
			if sub == "keys" {
				if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
					errs = append(errs, ignoreMissing(os.Remove(path)))
				}
			} else if err := c.removeLeftover(path); !errors.Is(err, ErrInUse) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}
