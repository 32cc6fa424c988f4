package snapshots

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// A snapshot or checkpoint may hold only what has changed since another, its parent. Its linkFile then names
// the parent by digest, so its own digest covers the whole chain, back to a base that has no parent.
// A parent stays in the store for as long as it has a child, whatever is collected, discarded or removed.
const (
	linkFile    = "link.json"
	linkVersion = 1
	// linksAtOnce is how many links are digested at the same time.
	linksAtOnce = 16
)

type link struct {
	Version int       `json:"version"`
	Parent  cache.Ref `json:"parent"`
	// Key is the digest of the key that the parent was stored under, by which a remote finds it.
	Key string `json:"key"`
}

// BrokenChainError says that a checkpoint cannot be restored, since one that it builds on is damaged or
// gone. It matches fs.ErrNotExist.
type BrokenChainError struct {
	// Lost has the IDs of the checkpoint and of those before it, back to the one at fault.
	Lost []string
}

func (e BrokenChainError) Error() string {
	short := func(id string) string { return strings.TrimPrefix(id, digestPrefix)[:12] }
	return fmt.Sprintf("checkpoint %s is stored as changes to %s, which is damaged or missing from the cache", short(e.Lost[0]), short(e.Lost[len(e.Lost)-1]))
}

// Is makes the error match fs.ErrNotExist.
func (BrokenChainError) Is(target error) bool { return target == fs.ErrNotExist }

// readLink returns the zero link for a base.
func readLink(dir string) (l link, err error) {
	data, err := os.ReadFile(filepath.Join(dir, linkFile))
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return l, err
	}
	err = json.Unmarshal(data, &l)
	if l.Version > linkVersion {
		return l, fmt.Errorf("a checkpoint has format version %d, and this Reprise reads version %d; upgrade it", l.Version, linkVersion)
	}
	if err != nil || l.Parent.Kind != kindSnapshot && l.Parent.Kind != kindCheckpoint || !idPattern.MatchString(l.Parent.Name) || !idPattern.MatchString(l.Key) {
		return l, fmt.Errorf("%s does not name a snapshot", filepath.Join(dir, linkFile))
	}
	return l, nil
}

func (l link) isBase() bool { return l.Version == 0 }

// IsBase reports whether Dir holds a whole state, and not changes to another.
func (s *Snapshot) IsBase() bool { return s.link.isBase() }

// MarkChild records, in the folder that a build is filling, that its files are changes to s. Keep s pinned meanwhile.
func (s *Snapshot) MarkChild(dir string) error {
	data, _ := json.Marshal(link{linkVersion, s.ref, s.key}) // It holds only strings and a number.
	return os.WriteFile(filepath.Join(dir, linkFile), data, 0o600)
}

// Pin keeps a snapshot and its chain in place until unpin is called, even if its key is released or discarded.
func (s *Store) Pin(snapshot *Snapshot) (unpin func()) {
	pin := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.addHolder(snapshot.ref, pin, snapshot) // If it has gone, Chain says so.
	return func() { s.dropHolder(pin) }
}

// Chain returns the snapshots that make up the state of one that is held, from the base to that one. It checks
// each against its digest, and fetches from the remote those that this host lacks. See BrokenChainError.
func (s *Store) Chain(ctx context.Context, last *Snapshot) ([]*Snapshot, error) {
	if !last.Witness.Intact() {
		return nil, fmt.Errorf("%s %.12s was deleted from the cache: %w", last.ref.Kind, last.ref.Name, fs.ErrNotExist)
	}
	chain, reader := []*Snapshot{last}, rand.Text()
	defer s.dropHolder(reader)
	ahead := 0 // The number of links that verifyAhead has looked at, and that are yet to be opened.
	for child := last; !child.IsBase(); {
		parent := child.parent.Load()
		if parent == nil || !parent.Witness.Intact() {
			if ahead <= 0 {
				s.dropHolder(reader)
				ahead = s.verifyAhead(ctx, child.link, reader)
			}
			var err error
			if parent, err = s.openParent(ctx, chain); err != nil {
				return nil, err
			}
			child.parent.Store(parent)
		}
		chain, child = append(chain, parent), parent
		ahead--
	}
	slices.Reverse(chain)
	return chain, nil
}

// verifyAhead digests the next few of a chain at once, and returns their number. It holds them for reader, so that
// openParent finds them verified. That also reports whatever is wrong with them.
func (s *Store) verifyAhead(ctx context.Context, next link, reader string) (count int) {
	var digests sync.WaitGroup
	defer digests.Wait()
	for ; count < linksAtOnce && !next.isBase(); count++ {
		ref := next.Parent
		s.mu.Lock()
		missing := s.addHolder(ref, reader, nil)
		s.mu.Unlock()
		var err error
		if next, err = readLink(s.cache.Path(ref)); missing != nil || err != nil {
			break
		}
		digests.Go(func() { _, _ = s.intact(ctx, ref) })
	}
	return count
}

// openParent returns the next of a chain that is being read from its end. It does not go on holding that,
// which would take a descriptor for each link.
func (s *Store) openParent(ctx context.Context, later []*Snapshot) (*Snapshot, error) {
	child := later[len(later)-1]
	ref, reader := child.link.Parent, rand.Text()
	s.mu.Lock()
	_ = s.addHolder(ref, reader, nil) // It may have yet to be fetched.
	s.mu.Unlock()
	defer s.dropHolder(reader)
	found, err := s.intact(ctx, ref)
	if !found && err == nil && s.remote != nil {
		found, err = s.fetchParent(ctx, child.link)
	}
	if err != nil {
		return nil, err
	} else if !found {
		var lost []string
		for _, snapshot := range later {
			lost = append(lost, snapshot.ID)
		}
		return nil, BrokenChainError{append(lost, digestPrefix+ref.Name)}
	}
	if err := s.cache.Depend(child.ref, ref); err != nil {
		return nil, err
	}
	return s.describeSnapshot(ref, child.link.Key)
}

// Dirs returns the folders of a chain.
func Dirs(chain []*Snapshot) []string {
	dirs := make([]string, len(chain))
	for i, snapshot := range chain {
		dirs[i] = snapshot.Dir
	}
	return dirs
}

// remove deletes an entry, with the retired ones that only it needed and their merged copies, and returns them.
func (l *local) remove(ref cache.Ref) ([]cache.Entry, error) {
	removed, err := l.cache.RemoveChain(ref)
	for _, e := range removed {
		l.verified.Delete(e.Ref)
		l.removeMerged(e.Ref)
	}
	return removed, err
}

// removeOrRetire is remove, but an entry that has children is retired: no key finds it, and it goes with the last of them.
func (l *local) removeOrRetire(ref cache.Ref) ([]cache.Entry, error) {
	removed, err := l.remove(ref)
	if errors.Is(err, cache.ErrNeeded) {
		l.removeMerged(ref)
		return nil, l.cache.Retire(ref)
	}
	return removed, err
}
