package snapshots

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// ErrInUse is returned by Remove for an entry that a running process uses.
var ErrInUse = cache.ErrInUse

// Entry describes something in the store.
type Entry struct {
	// Kind is "snapshot", "checkpoint", "merged" (the whole state at a checkpoint that holds only changes),
	// "image" (what a registry reference came to), "layer", "tree" or "disk".
	Kind  string `json:"kind"`
	ID    string `json:"id"`
	Label string `json:"label"`
	// Size is the bytes that it takes on disk. Files that trees share are counted in part.
	Size     int64     `json:"size"`
	LastUsed time.Time `json:"last_used"`
	InUse    bool      `json:"in_use"`
	// Retired says that it has been removed, and stays only while later checkpoints need it.
	Retired bool `json:"retired,omitempty"`
}

func describe(e cache.Entry) Entry {
	return Entry{Kind: e.Kind, ID: digestPrefix + e.Name, Label: e.Label, Size: e.Size, LastUsed: e.Used.UTC(), Retired: e.Retired}
}

// List returns all that is in the store, least recently used first.
func (s *Store) List() ([]Entry, error) {
	found, err := s.cache.List()
	entries := make([]Entry, len(found))
	for i, e := range found {
		entries[i] = describe(e)
		entries[i].InUse = s.cache.InUse(e.Ref)
	}
	return entries, err
}

// Remove deletes the entries with the given label, or else those with the one ID that starts as
// given, with or without "sha256:". It returns those that it deleted, and ErrInUse for any in use.
// Those that later checkpoints need are returned as Retired.
func (s *Store) Remove(name string) ([]Entry, error) {
	all, err := s.cache.List()
	if err != nil {
		return nil, err
	}
	chosen := slices.DeleteFunc(slices.Clone(all), func(e cache.Entry) bool { return e.Label != name })
	prefix := strings.TrimPrefix(name, digestPrefix)
	if len(chosen) == 0 {
		chosen = slices.DeleteFunc(slices.Clone(all), func(e cache.Entry) bool { return !strings.HasPrefix(e.Name, prefix) })
		if slices.ContainsFunc(chosen, func(e cache.Entry) bool { return e.Name != chosen[0].Name }) {
			return nil, fmt.Errorf("more than one ID starts with %q; give more of it", name)
		}
	}
	if len(chosen) == 0 || prefix == "" {
		return nil, fmt.Errorf("nothing in the cache has the ID or label %q", name)
	}
	var errs []error
	gone, failed := map[cache.Ref]bool{}, map[cache.Ref]bool{}
	for _, e := range chosen {
		chain, err := s.removeOrRetire(e.Ref)
		if failed[e.Ref] = err != nil; err != nil {
			errs = append(errs, fmt.Errorf("%s %.12s: %w", e.Kind, e.Name, err))
		}
		for _, link := range chain {
			gone[link.Ref] = true
		}
	}
	var removed []Entry
	for _, e := range all {
		if hasFailed, wasChosen := failed[e.Ref]; gone[e.Ref] || wasChosen && !hasFailed {
			e.Retired = !gone[e.Ref]
			removed = append(removed, describe(e))
		}
	}
	return removed, errors.Join(errs...)
}

// GC deletes entries, least recently used first, until at most maxBytes remain or all that remain
// are in use, and returns them. A negative maxBytes stands for the store's own limit.
// Checkpoints stay. It also removes what dead processes left half-built.
func (s *Store) GC(maxBytes int64) ([]Entry, error) {
	if maxBytes < 0 {
		maxBytes = s.limit
	}
	collected, err := s.collect(maxBytes)
	removed := make([]Entry, len(collected))
	for i, e := range collected {
		removed[i] = describe(e)
	}
	return removed, err
}
