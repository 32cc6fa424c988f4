package cache

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/internal/lease"
)

// Other hosts cannot see a lock on an entry's folder. So each process also has a leased folder under
// holdsDir, with an empty file for every entry that it holds.
const holdsDir = "holds"

func holdFile(ref Ref) string { return ref.Kind + "-" + ref.Name }

// announce tells other hosts that this process holds an entry. It may fail, as on a full disk: an
// entry that another host then collects is built again. The caller holds c.mu.
func (c *Cache) announce(ref Ref) {
	var err error
	if c.holds == nil {
		c.holds, err = lease.New(filepath.Join(c.dir, holdsDir), "", 0o700, os.RemoveAll)
	} else {
		_, err = c.holds.Renew()
	}
	if err == nil {
		_ = os.WriteFile(filepath.Join(c.holds.Path, holdFile(ref)), nil, 0o600)
	}
}

// withdraw undoes announce. The caller holds c.mu.
func (c *Cache) withdraw(ref Ref) {
	if c.holds != nil {
		_ = os.Remove(filepath.Join(c.holds.Path, holdFile(ref)))
	}
}

// heldElsewhere reports whether a live process of another host holds an entry.
func (c *Cache) heldElsewhere(ref Ref) bool {
	holders, _ := os.ReadDir(filepath.Join(c.dir, holdsDir))
	return slices.ContainsFunc(holders, func(holder os.DirEntry) bool {
		dir := filepath.Join(c.dir, holdsDir, holder.Name())
		if !lease.Elsewhere(dir) {
			return false
		}
		_, err := os.Lstat(filepath.Join(dir, holdFile(ref)))
		return err == nil
	})
}
