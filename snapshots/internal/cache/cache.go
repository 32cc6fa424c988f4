// Package cache keeps folders that many processes share. An entry appears whole or not at all, and
// is not collected while a live process holds it.
//
// An entry is the folder KIND/NAME, with its files under "data" and a note beside them. Holding it
// is a shared flock on that folder, so the kernel lets go when a process dies. Hosts that share the
// cache go by package lease's heartbeats.
package cache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/internal/lease"
)

const (
	version  = "1"
	noteFile = "note.json"
)

// ErrClosed is returned by a Cache that has been closed.
var ErrClosed = errors.New("the cache is closed")

// Cache is one process's handle on a cache folder. It is safe for concurrent use.
type Cache struct {
	dir string

	mu   sync.Mutex
	held map[Ref]*os.File // nil once closed
	// holds shows other hosts what is held. It is nil until the first Hold.
	holds *lease.Dir
}

// Ref names an entry. Both parts are plain file names.
type Ref struct{ Kind, Name string }

// Note is what is recorded about an entry when it is published.
type Note struct {
	Label string `json:"label"`
	Size  int64  `json:"size"`
	// Stamp sums up the names, sizes and times of the entry's files.
	Stamp string `json:"stamp"`
	// Parent is the entry that it needs, if any.
	Parent Ref `json:"parent,omitzero"`
}

// Open makes dir if need be, and closes it to other users.
func Open(dir string) (*Cache, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Geteuid() || info.Mode()&fs.ModeSticky != 0 {
		return nil, fmt.Errorf("%s is shared or belongs to another user; name a folder of your own", dir)
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	// The cache has a folder to itself, so that collection cannot reach what else is kept in dir.
	c := &Cache{dir: filepath.Join(dir, "store"), held: map[Ref]*os.File{}}
	return c, c.makeFolders()
}

// makeFolders lays the cache out, unless that is done. Every change to the cache starts with Lock,
// which calls it, so a cache that was deleted under a running process is laid out again.
func (c *Cache) makeFolders() error {
	for _, sub := range []string{"entries", "keys", "locks", "tmp", holdsDir} {
		if err := os.MkdirAll(filepath.Join(c.dir, sub), 0o700); err != nil {
			return err
		}
	}
	path := filepath.Join(c.dir, "version")
	text, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	switch found := strings.TrimSpace(string(text)); found {
	case version:
		return nil
	case "":
		return os.WriteFile(path, []byte(version+"\n"), 0o600)
	default:
		return fmt.Errorf("%s has format version %q, and this Reprise reads version %s; upgrade, or name another folder", c.dir, found, version)
	}
}

// Close lets go of every entry.
func (c *Cache) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, f := range c.held {
		errs = append(errs, lease.Unlock(f))
	}
	if c.holds != nil {
		errs = append(errs, c.holds.Close())
	}
	c.held, c.holds = nil, nil
	return errors.Join(errs...)
}

func (c *Cache) folder(ref Ref) string { return filepath.Join(c.dir, "entries", ref.Kind, ref.Name) }

// Path returns the folder of an entry's files.
func (c *Cache) Path(ref Ref) string { return filepath.Join(c.folder(ref), "data") }

// Hold keeps an entry from collection until Release or Close, and reports whether it exists.
func (c *Cache) Hold(ref Ref) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.held == nil {
		return false, ErrClosed
	}
	if f := c.held[ref]; f != nil && lease.IsAt(f, c.folder(ref)) {
		return true, nil
	}
	c.release(ref)
	c.announce(ref) // This comes first, as Remove looks once more after it has taken the entry out.
	f, err := lease.Lock(c.folder(ref), syscall.LOCK_SH)
	if err != nil {
		c.withdraw(ref)
		return false, ignoreMissing(err)
	}
	c.held[ref] = f
	now := time.Now()
	return true, os.Chtimes(c.folder(ref), now, now)
}

// Release undoes every Hold of an entry.
func (c *Cache) Release(ref Ref) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.release(ref)
}

func (c *Cache) release(ref Ref) {
	if f := c.held[ref]; f != nil {
		c.withdraw(ref)
		_ = lease.Unlock(f)
		delete(c.held, ref)
	}
}

// Unchanged reports whether an entry's files have the sizes and times they were published with.
func (c *Cache) Unchanged(ref Ref) bool {
	note, err := c.note(ref)
	return err == nil && note.Stamp == stamp(c.Path(ref))
}

// Size returns the bytes that an entry took when it was published, or 0 if that is not known.
func (c *Cache) Size(ref Ref) int64 {
	note, _ := c.note(ref)
	return note.Size
}

func (c *Cache) note(ref Ref) (note Note, err error) {
	text, err := os.ReadFile(filepath.Join(c.folder(ref), noteFile))
	if err != nil {
		return note, err
	}
	return note, json.Unmarshal(text, &note)
}

// stamp sums the names, sizes and times below dir. A tree without files in its first hundred
// entries is one of folders alone, which may be many: only those hundred count.
func stamp(dir string) string {
	hash, entries, files := sha256.New(), 0, 0
	_ = filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error { // What cannot be read changes the sum.
		if entries++; entries > 100 && files == 0 {
			return fs.SkipAll
		}
		if err != nil || e.IsDir() {
			return nil
		}
		if info, err := e.Info(); err == nil {
			files++
			_, _ = fmt.Fprintf(hash, "%s %d %d;", strings.TrimPrefix(path, dir), info.Size(), info.ModTime().UnixNano())
		}
		return nil
	})
	return fmt.Sprintf("%d %x", entries, hash.Sum(nil))
}

// Lock waits until no other goroutine, process or host has the lock of this name.
func (c *Cache) Lock(ctx context.Context, name string) (release func(), err error) {
	path := filepath.Join(c.dir, "locks", name)
	return backoff.Retry(ctx, func() (func(), error) {
		if err := c.makeFolders(); err != nil {
			return nil, backoff.Permanent(err)
		}
		release, err := lease.Claim(path)
		if errors.Is(err, lease.ErrClaimed) {
			return nil, err
		}
		return release, backoff.Permanent(err)
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{
		InitialInterval: time.Millisecond, Multiplier: 2, RandomizationFactor: 0.5, MaxInterval: 100 * time.Millisecond,
	}))
}

// Lookup returns the entry name that Point gave a key, or "".
func (c *Cache) Lookup(kind, key string) string {
	target, err := os.Readlink(c.pointer(kind, key))
	if err != nil {
		return ""
	}
	return filepath.Base(target)
}

// Point makes key stand for an entry. The caller holds a lock that covers the key.
func (c *Cache) Point(key string, ref Ref) error {
	if err := c.Forget(ref.Kind, key); err != nil {
		return err
	}
	return os.Symlink(filepath.Join("..", "entries", ref.Kind, ref.Name), c.pointer(ref.Kind, key))
}

// Forget undoes Point.
func (c *Cache) Forget(kind, key string) error {
	return ignoreMissing(os.Remove(c.pointer(kind, key)))
}

func (c *Cache) pointer(kind, key string) string { return filepath.Join(c.dir, "keys", kind+"-"+key) }

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
