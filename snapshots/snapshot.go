package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/sparse"
)

const digestPrefix = "sha256:"

// Snapshot is a folder of read-only files from which a backend restores sandboxes.
type Snapshot struct {
	// ID is the digest of the files' names and bytes.
	ID      string
	Dir     string
	Witness Witness
	// Size is the bytes that Dir takes on disk.
	Size int64

	ref cache.Ref
	// key is the digest of the key that it was stored under.
	key  string
	link link
	// parent is set once this process has made or verified it.
	parent atomic.Pointer[Snapshot]
}

// Snapshot returns the snapshot stored under key. If there is none, or it is damaged, build is
// called to fill an empty folder, which is then moved: the files must not name it. The key must
// cover all that decides whether a snapshot will do; label is shown by List.
func (s *Store) Snapshot(ctx context.Context, key, label string, build func(ctx context.Context, dir string) error) (*Snapshot, error) {
	return s.hold(ctx, object{kind: kindSnapshot, key: sum(key), label: label, shared: true, build: build}, sum(key))
}

// hold returns an object, which stays in place until holder, the digest of a key, is released.
func (s *Store) hold(ctx context.Context, o object, holder string) (*Snapshot, error) {
	ref, err := s.object(ctx, o)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Another key for the same bytes may have been released meanwhile.
	if err := s.addHolder(ref, holder, nil); err != nil {
		return nil, err
	}
	snapshot, err := s.describeSnapshot(ref, o.key)
	if err != nil {
		return nil, err
	}
	for _, pinned := range s.holds[snapshot.link.Parent] {
		snapshot.parent.CompareAndSwap(nil, pinned)
	}
	return snapshot, nil
}

func (l *local) describeSnapshot(ref cache.Ref, key string) (_ *Snapshot, err error) {
	dir := l.cache.Path(ref)
	snapshot := &Snapshot{ID: digestPrefix + ref.Name, Dir: dir, Witness: NewWitness(dir), Size: l.cache.Size(ref), ref: ref, key: key}
	snapshot.link, err = readLink(dir)
	return snapshot, err
}

// addHolder notes the holder even if the entry is missing. The caller holds l.mu.
func (l *local) addHolder(ref cache.Ref, holder string, pinned *Snapshot) error {
	if l.holds[ref] == nil {
		l.holds[ref] = map[string]*Snapshot{}
	}
	l.holds[ref][holder] = pinned
	if ok, err := l.cache.Hold(ref); !ok || err != nil {
		return cmp.Or(err, fmt.Errorf("%s %.12s was removed as it was opened", ref.Kind, ref.Name))
	}
	return nil
}

// dropHolder lets go of the entries that have no other holder, and deletes those of them that are retired.
func (s *Store) dropHolder(holder string) {
	var idle []cache.Ref
	s.mu.Lock()
	for ref, holders := range s.holds {
		delete(holders, holder)
		if len(holders) == 0 {
			delete(s.holds, ref)
			if ref.Kind != kindMerged { // Each fork of a checkpoint opens it anew.
				s.verified.Delete(ref)
			}
			s.cache.Release(ref)
			idle = append(idle, ref)
		}
	}
	s.mu.Unlock()
	for _, ref := range idle {
		s.objects.Forget(kindMerged + ref.Name)
		if s.cache.Retired(ref) {
			_, _ = s.remove(ref) // If it is still needed, it goes later.
		}
	}
}

// Release says that this process no longer uses the snapshot under key, so that it can be collected
// before the Store is closed. Until it is, Snapshot still finds it.
func (s *Store) Release(key string) {
	key = sum(key)
	s.objects.Forget(kindSnapshot + key)
	s.objects.Forget(kindCheckpoint + key)
	s.dropHolder(key)
}

// Discard drops the snapshot or checkpoint under key, as when it would not restore. The next call of Snapshot
// builds another, and withdraws this one from the remote. Its files stay while it is pinned or has children.
func (s *Store) Discard(key string) error {
	digest := sum(key)
	ref := cache.Ref{Kind: kindSnapshot, Name: s.cache.Lookup(kindSnapshot, digest)}
	if ref.Name == "" {
		ref = cache.Ref{Kind: kindCheckpoint, Name: s.cache.Lookup(kindCheckpoint, digest)}
	}
	if ref.Name == "" {
		s.Release(key)
		return nil
	}
	s.discarded.Store(digest, ref.Name)
	s.mu.Lock()
	_ = s.addHolder(ref, digest, nil) // So the release deletes it, even if it was released before.
	s.mu.Unlock()
	err := errors.Join(s.cache.Forget(ref.Kind, digest), s.cache.Retire(ref))
	s.Release(key)
	s.removeMerged(ref)
	return err
}

// object is a folder that is asked for by key and stored by the digest of its content, unless it is merged.
type object struct {
	kind, key, label string
	// shared objects go through the remote, if there is one.
	shared bool
	build  func(ctx context.Context, dir string) error
}

func (s *Store) object(ctx context.Context, o object) (cache.Ref, error) {
	return s.objects.Get(ctx, o.kind+o.key, s.current, func() (cache.Ref, error) {
		unlock, err := s.cache.Lock(ctx, o.kind+"-"+o.key)
		if err != nil {
			return cache.Ref{}, err
		}
		defer unlock()
		var ref cache.Ref
		switch {
		case o.kind == kindMerged:
			ref, err = s.findOrMerge(ctx, o)
		case s.remote != nil && o.shared:
			ref, err = s.agree(ctx, o)
		default:
			ref, err = s.findOrBuild(ctx, o)
		}
		if err == nil && s.cache.Lookup(o.kind, o.key) != ref.Name {
			err = s.cache.Point(o.key, ref)
		}
		if err == nil {
			err = s.cache.Revive(ref)
		}
		return ref, err
	})
}

// current reports whether an entry is usable, and has not been removed or discarded.
func (l *local) current(ref cache.Ref) bool { return l.usable(ref) && !l.cache.Retired(ref) }

// usable reports whether an entry that was verified is still in place.
func (l *local) usable(ref cache.Ref) bool {
	if w, ok := l.verified.Load(ref); !ok || !w.(Witness).Intact() || ref.Kind == kindMerged && !l.cache.Unchanged(ref) {
		return false
	}
	ok, err := l.cache.Hold(ref)
	return ok && err == nil
}

func (l *local) findOrBuild(ctx context.Context, o object) (cache.Ref, error) {
	if ref := (cache.Ref{Kind: o.kind, Name: l.cache.Lookup(o.kind, o.key)}); ref.Name != "" && !l.cache.Retired(ref) {
		if ok, err := l.intact(ctx, ref); ok || err != nil {
			return ref, err
		}
	}
	return l.add(ctx, o, "")
}

// intact holds an entry and checks it against its name. It evicts one that is damaged.
// Layers are large and seldom read, so one whose size and time are as published is taken on trust.
func (l *local) intact(ctx context.Context, ref cache.Ref) (bool, error) {
	if l.usable(ref) {
		return true, nil
	}
	if ok, err := l.cache.Hold(ref); !ok || err != nil {
		return false, err
	}
	if ref.Kind != kindLayer || !l.cache.Unchanged(ref) {
		digest, err := sparse.Digest(ctx, l.cache.Path(ref))
		if ctx.Err() != nil {
			return false, context.Cause(ctx)
		} else if err != nil || digest != ref.Name {
			return false, l.cache.Evict(ref)
		}
	}
	l.verified.Store(ref, NewWitness(l.cache.Path(ref)))
	return true, nil
}

// add builds and publishes an object. If want is set and is not its digest, that is a sparse.ErrCorrupt.
func (l *local) add(ctx context.Context, o object, want string) (cache.Ref, error) {
	ref := cache.Ref{Kind: o.kind}
	draft, err := l.cache.Draft()
	if err != nil {
		return ref, err
	}
	defer draft.Close()
	if err := o.build(ctx, draft.Dir); err != nil {
		return ref, err
	}
	if ref.Name, err = sparse.Seal(ctx, draft.Dir); err != nil {
		return ref, fmt.Errorf("storing %s %s: %w", o.kind, o.label, err)
	} else if want != "" && want != ref.Name {
		return ref, fmt.Errorf("%w: its digest is %s, not %s", sparse.ErrCorrupt, ref.Name, want)
	}
	// Another key may have come to the same bytes, and that copy may since have been damaged.
	if ok, err := l.intact(ctx, ref); ok || err != nil {
		return ref, err
	}
	link, err := readLink(draft.Dir)
	if err != nil {
		return ref, err
	}
	draft.Parent = link.Parent
	if err := draft.Publish(ref, cmp.Or(o.label, ownerOf(draft.Dir).RunID)); err != nil {
		return ref, err
	}
	l.verified.Store(ref, NewWitness(l.cache.Path(ref)))
	switch {
	case o.kind == kindCheckpoint: // These do not count against the limit.
	case !link.isBase():
		l.trimAfter(l.cache.Size(ref))
	default:
		l.trim()
	}
	return ref, nil
}
