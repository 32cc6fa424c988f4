package cache

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/reprise/reprise/internal/lease"
)

// Draft is an entry in the making. One whose process dies is swept by the next collection
// on its host, or by another host's after lease.Expiry.
type Draft struct {
	// Dir is the folder to fill, empty at first.
	Dir string
	// Parent, if set, is an entry that this one needs.
	Parent Ref
	cache  *Cache
	lock   *os.File
}

// Draft starts an entry. The caller must Close it.
func (c *Cache) Draft() (*Draft, error) {
	for {
		dir := c.tempName()
		if err := os.Mkdir(dir, 0o700); err != nil {
			return nil, err
		}
		f, err := lease.Lock(dir, syscall.LOCK_SH)
		if errors.Is(err, fs.ErrNotExist) {
			continue // swept before it was locked
		} else if err != nil {
			return nil, err
		}
		lease.KeepAlive(f)
		d := &Draft{Dir: filepath.Join(dir, "data"), cache: c, lock: f}
		if err := errors.Join(os.WriteFile(filepath.Join(dir, noteFile), nil, 0o600), os.Mkdir(d.Dir, 0o755)); err != nil {
			d.Close()
			return nil, err
		}
		return d, nil
	}
}

func (c *Cache) tempName() string {
	return filepath.Join(c.dir, "tmp", rand.Text()+lease.Mark(c.dir))
}

// Publish turns the draft into an entry, and holds it. If the entry exists, that one stays.
func (d *Draft) Publish(ref Ref, label string) error {
	dir, target := filepath.Dir(d.Dir), d.cache.folder(ref)
	note, err := json.Marshal(Note{Label: label, Size: diskUse(d.Dir), Stamp: stamp(d.Dir), Parent: d.Parent})
	if err != nil {
		return err
	}
	// The note has been there, empty, since the draft began. If it has gone, other files may have too.
	if _, err := os.Stat(filepath.Join(dir, noteFile)); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(dir, noteFile), note, 0o600); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), 0o700); err != nil {
		return err
	}
	if d.Parent != (Ref{}) { // One that is missing may be fetched later.
		if err := ignoreMissing(d.cache.Depend(ref, d.Parent)); err != nil {
			return err
		}
	}
	for {
		moved := os.Rename(dir, target)
		if moved != nil && !errors.Is(moved, fs.ErrExist) {
			return moved
		}
		if ok, err := d.cache.Hold(ref); ok || err != nil {
			return err
		}
	}
}

// Close removes the draft, unless it was published.
func (d *Draft) Close() {
	_ = lease.RemoveAll(filepath.Dir(d.Dir))
	_ = lease.Unlock(d.lock)
}

// diskUse adds up the blocks under dir. A file with several names gives each an equal share.
func diskUse(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, e fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := e.Info(); err == nil {
			st := info.Sys().(*syscall.Stat_t)
			size := st.Blocks * 512
			if !e.IsDir() && st.Nlink > 1 {
				size /= int64(st.Nlink)
			}
			total += size
		}
		return nil
	})
	return total
}
