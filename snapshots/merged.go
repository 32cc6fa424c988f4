package snapshots

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// A merged entry is the whole state at the end of a chain. Digesting and syncing it would cost the first restore
// several times what writing it does, so it has no digest, and only the Store that wrote it from verified links
// uses it. That Store checks its files' sizes and times at each use, and deletes it at Close.

// Merged returns the folder of the whole state at a snapshot that is held. Unless that is a base, merge is called
// to write it from the folders of the Chain. The result is kept as an entry that can be collected once the
// snapshot is released, and that goes when the snapshot does or the Store is closed.
func (s *Store) Merged(ctx context.Context, last *Snapshot, merge func(ctx context.Context, chain []string, dir string) error) (string, error) {
	if last.IsBase() {
		return last.Dir, nil
	}
	o := object{kind: kindMerged, key: last.ref.Name, label: fmt.Sprintf("%s %.12s", kindCheckpoint, last.ref.Name)}
	o.build = func(ctx context.Context, dir string) error {
		chain, err := s.Chain(ctx, last)
		if err != nil {
			return err
		}
		return merge(ctx, Dirs(chain), dir)
	}
	merged, err := s.hold(ctx, o, last.key)
	if err != nil {
		return "", err
	}
	return merged.Dir, nil
}

// mergedRef names this Store's merged copy of the snapshot with that digest.
func (l *local) mergedRef(digest string) cache.Ref {
	return cache.Ref{Kind: kindMerged, Name: sum(l.id, digest)}
}

// findOrMerge returns this Store's merged entry for o, which it builds if that is missing or has changed.
func (l *local) findOrMerge(ctx context.Context, o object) (cache.Ref, error) {
	ref := l.mergedRef(o.key)
	if l.usable(ref) {
		return ref, nil
	}
	if err := l.cache.Evict(ref); err != nil {
		return ref, err
	}
	draft, err := l.cache.Draft()
	if err != nil {
		return ref, err
	}
	defer draft.Close()
	if err := o.build(ctx, draft.Dir); err != nil {
		return ref, err
	}
	if err := makeReadOnly(draft.Dir); err != nil {
		return ref, err
	}
	if err := draft.Publish(ref, o.label); err != nil {
		return ref, err
	}
	l.verified.Store(ref, NewWitness(l.cache.Path(ref)))
	l.trimAfter(l.cache.Size(ref))
	return ref, nil
}

// makeReadOnly gives the files under dir the mode of all stored files, which a jailed user can read.
func makeReadOnly(dir string) error {
	return filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		if err != nil || !e.Type().IsRegular() {
			return err
		}
		return os.Chmod(path, 0o444)
	})
}

// removeMerged deletes this Store's merged copy of a snapshot, and the last that any process made, which
// may have died. One that is in use goes when it no longer is.
func (l *local) removeMerged(of cache.Ref) {
	for _, merged := range []cache.Ref{l.mergedRef(of.Name), {Kind: kindMerged, Name: l.cache.Lookup(kindMerged, of.Name)}} {
		if merged.Name == "" {
			continue
		}
		if l.cache.Remove(merged) == nil {
			l.verified.Delete(merged)
		} else {
			_ = l.cache.Retire(merged)
		}
	}
	_ = l.cache.Forget(kindMerged, of.Name)
}

// removeOwnMerged deletes all of this Store's merged entries. After a failure they are collected in their turn.
func (l *local) removeOwnMerged() {
	for key := range l.verified.Range {
		if ref := key.(cache.Ref); ref.Kind == kindMerged {
			l.cache.Release(ref)
			_ = l.cache.Remove(ref)
		}
	}
}
