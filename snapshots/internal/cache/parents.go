package cache

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// An entry may need another, its parent. The parent's folder then has an empty file that names the child.
// That is written while the parent is held, and read under the lock that removes the parent, so
// holding the last entry of a chain keeps all of it.
const (
	childPrefix = "child-"
	retiredFile = "retired"
)

// ErrNeeded is returned for an entry that is the parent of another.
var ErrNeeded = errors.New("a later checkpoint is stored as changes to it")

// Depend keeps parent, which the caller holds, for as long as child exists.
func (c *Cache) Depend(child, parent Ref) error {
	return os.WriteFile(filepath.Join(c.folder(parent), childPrefix+holdFile(child)), nil, 0o600)
}

func (c *Cache) hasChildren(ref Ref) bool {
	files, _ := os.ReadDir(c.folder(ref)) // One that is gone has none.
	return slices.ContainsFunc(files, func(file os.DirEntry) bool {
		child, marks := strings.CutPrefix(file.Name(), childPrefix)
		kind, name, _ := strings.Cut(child, "-")
		return marks && exists(c.folder(Ref{kind, name}))
	})
}

// Retire marks an entry as wanted only by its holders and children. The next collection after they have gone removes it.
func (c *Cache) Retire(ref Ref) error {
	return ignoreMissing(os.WriteFile(filepath.Join(c.folder(ref), retiredFile), nil, 0o600))
}

// Revive undoes Retire.
func (c *Cache) Revive(ref Ref) error {
	return ignoreMissing(os.Remove(filepath.Join(c.folder(ref), retiredFile)))
}

// Retired reports whether an entry has the mark of Retire.
func (c *Cache) Retired(ref Ref) bool { return exists(filepath.Join(c.folder(ref), retiredFile)) }

// RemoveChain is Remove for an entry and then for the retired ones that only it needed. It returns those that went.
func (c *Cache) RemoveChain(ref Ref) (removed []Entry, err error) {
	for {
		note, _ := c.note(ref) // Without one, its parent is left to the next collection.
		if err := c.Remove(ref); len(removed) > 0 && isBusy(err) {
			return removed, nil
		} else if err != nil {
			return removed, err
		}
		c.forgetChild(ref, note.Parent)
		removed = append(removed, Entry{Ref: ref, Note: note})
		if ref = note.Parent; ref == (Ref{}) || !c.Retired(ref) {
			return removed, nil
		}
	}
}

// forgetChild keeps the folder of a start, which has a child for each episode, from growing for ever.
func (c *Cache) forgetChild(child, parent Ref) {
	if parent == (Ref{}) {
		return
	}
	_ = os.Remove(filepath.Join(c.folder(parent), childPrefix+holdFile(child))) // One that stays counts for nothing.
	if exists(c.folder(child)) {                                                // Another process has just fetched it again.
		_ = c.Depend(child, parent)
	}
}

func isBusy(err error) bool { return errors.Is(err, ErrInUse) || errors.Is(err, ErrNeeded) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
