package snapshots

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// ownerFile is in each checkpoint. It also keeps equal checkpoints of two runs apart.
const ownerFile = "owner.json"

type owner struct {
	RunID string `json:"run_id"`
	// Needs are the entries without which the checkpoint cannot be restored. Built again, they would have other bytes.
	Needs []cache.Ref `json:"needs"`
}

// ownerOf returns the zero owner for a folder that has none. One that is damaged will not restore, and so needs nothing.
func ownerOf(dir string) (o owner) {
	data, _ := os.ReadFile(filepath.Join(dir, ownerFile))
	_ = json.Unmarshal(data, &o)
	return o
}

// Checkpoint is Snapshot for a state of img that cannot be built again. Neither it, its chain nor what it
// needs of img is collected, or counts against the store's limit, until it is removed by name: its
// label is the id of the run that asked for it.
func (s *Store) Checkpoint(ctx context.Context, key, runID string, img *Image, build func(ctx context.Context, dir string) error) (*Snapshot, error) {
	return s.hold(ctx, object{kind: kindCheckpoint, key: sum(key), label: runID, shared: true, build: func(ctx context.Context, dir string) error {
		if err := build(ctx, dir); err != nil {
			return err
		}
		data, _ := json.Marshal(owner{runID, img.entries()}) // It holds only strings.
		return os.WriteFile(filepath.Join(dir, ownerFile), data, 0o600)
	}}, sum(key))
}

// entries lists the layers and disks of an image, whether or not they exist.
func (img *Image) entries() []cache.Ref {
	refs := []cache.Ref{{Kind: kindDisk, Name: img.files(len(img.layers))}}
	if img.host != nil {
		refs = append(refs, cache.Ref{Kind: kindDisk, Name: img.host.id})
	}
	for _, digest := range img.layers {
		refs = append(refs, cache.Ref{Kind: kindLayer, Name: digest})
	}
	return refs
}

// CheckpointBytes returns the space that a run's checkpoints take in this store, with that of the discarded
// snapshots, such as a fork's, that they build on.
func (s *Store) CheckpointBytes(runID string) (total int64, err error) {
	entries, err := s.cache.List()
	discarded := map[cache.Ref]cache.Entry{}
	for _, e := range entries {
		if e.Kind == kindSnapshot && e.Retired {
			discarded[e.Ref] = e
		}
	}
	for _, e := range entries {
		for counts := e.Kind == kindCheckpoint && e.Label == runID; counts; e, counts = discarded[e.Parent] {
			total += e.Size
			delete(discarded, e.Ref)
		}
	}
	return total, err
}

// collect cuts back to limit all that can be built again.
func (l *local) collect(limit int64) ([]cache.Entry, error) {
	entries, err := l.cache.List()
	if err != nil {
		return nil, err
	}
	kept, parents := map[cache.Ref]bool{}, map[cache.Ref]cache.Ref{}
	for _, e := range entries {
		parents[e.Ref] = e.Parent
	}
	for _, e := range entries {
		if e.Kind != kindCheckpoint || e.Retired {
			continue
		}
		for ref := e.Ref; !kept[ref]; ref = parents[ref] {
			kept[ref] = true
		}
		for _, ref := range ownerOf(l.cache.Path(e.Ref)).Needs {
			kept[ref] = true
		}
	}
	return l.cache.Collect(slices.DeleteFunc(entries, func(e cache.Entry) bool { return kept[e.Ref] }), limit)
}
