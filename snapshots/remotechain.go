package snapshots

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/sparse"
)

// A remote that has a checkpoint has its whole chain, since parents are published first. A parent is found
// in the history of the key that it was stored under, even if that key now stands for another. One that came
// from elsewhere, as from the run that a branch starts from, is published under its own digest.

func (s *Store) ledger(kind, key string) *ledger {
	return &ledger{remote: s.remote, prefix: "keys/" + kind + "-" + key, owner: rand.Text()}
}

// parentPacks returns the names under which the remote has a link's parent.
func (s *Store) parentPacks(ctx context.Context, l link) (packs []string, err error) {
	for _, key := range []string{l.Key, l.Parent.Name} {
		log := s.ledger(l.Parent.Kind, key)
		if err := log.refresh(ctx); err != nil {
			return nil, err
		}
		for _, r := range log.published {
			if r.ID == l.Parent.Name {
				packs = append(packs, r.Pack)
			}
		}
		if len(packs) > 0 {
			break
		}
	}
	return packs, nil
}

// fetchParent makes a link's parent local, and reports whether the remote had a sound copy.
func (s *Store) fetchParent(ctx context.Context, l link) (bool, error) {
	packs, err := s.parentPacks(ctx, l)
	for _, pack := range packs {
		o := object{kind: l.Parent.Kind, build: func(ctx context.Context, dir string) error { return download(ctx, s.remote, pack, dir) }}
		if _, err := s.add(ctx, o, l.Parent.Name); err == nil {
			if s.cache.Lookup(l.Parent.Kind, l.Key) == l.Parent.Name {
				return true, nil
			}
			return true, s.cache.Retire(l.Parent) // It is here only for its children.
		} else if !errors.Is(err, sparse.ErrCorrupt) {
			return false, err
		}
	}
	return false, err
}

// shareParents publishes whatever the remote lacks of the chain before an entry that is held.
func (s *Store) shareParents(ctx context.Context, ref cache.Ref) error {
	child, err := s.describeSnapshot(ref, "")
	if err != nil {
		return err
	}
	lacking := []*Snapshot{child}
	for !child.IsBase() {
		if packs, err := s.parentPacks(ctx, child.link); err != nil {
			return err
		} else if len(packs) > 0 {
			break
		}
		if child, err = s.openParent(ctx, lacking); err != nil {
			return err
		}
		lacking = append(lacking, child)
	}
	for _, parent := range slices.Backward(lacking[1:]) {
		err := s.ledger(parent.ref.Kind, parent.ref.Name).publish(ctx, func() (record, error) {
			pack, err := s.upload(ctx, parent.ref)
			return record{State: statePublished, ID: parent.ref.Name, Pack: pack}, err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
