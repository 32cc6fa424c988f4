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

// Checkpoint is Snapshot for a state of img that cannot be built again. Neither it nor what it
// needs of img is collected, or counts against the store's limit, until it is removed by name: its
// label is the id of the run that asked for it.
func (s *Store) Checkpoint(ctx context.Context, key, runID string, img *Image, build func(ctx context.Context, dir string) error) (*Snapshot, error) {
	return s.hold(ctx, object{kind: kindCheckpoint, key: sum(key), label: runID, shared: true, build: func(ctx context.Context, dir string) error {
		if err := build(ctx, dir); err != nil {
			return err
		}
		data, _ := json.Marshal(owner{runID, img.entries()}) // It holds only strings.
		return os.WriteFile(filepath.Join(dir, ownerFile), data, 0o600)
	}})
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

// CheckpointBytes returns the space that a run's checkpoints take in this store.
func (s *Store) CheckpointBytes(runID string) (total int64, err error) {
	entries, err := s.cache.List()
	for _, e := range entries {
		if e.Kind == kindCheckpoint && e.Label == runID {
			total += e.Size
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
	kept := map[cache.Ref]bool{}
	for _, e := range entries {
		if e.Kind != kindCheckpoint {
			continue
		}
		var o owner
		data, _ := os.ReadFile(filepath.Join(l.cache.Path(e.Ref), ownerFile))
		_ = json.Unmarshal(data, &o) // One that is damaged will not restore, and so needs nothing.
		for _, ref := range append(o.Needs, e.Ref) {
			kept[ref] = true
		}
	}
	return l.cache.Collect(slices.DeleteFunc(entries, func(e cache.Entry) bool { return kept[e.Ref] }), limit)
}
