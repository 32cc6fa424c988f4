package audit

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"

	"github.com/reprise/reprise/internal/blob"
)

// Unsealed reports whether the latest log that began with an action has not been sealed. Its process
// is then alive, on whatever host, or has been killed.
func (r Run) Unsealed(ctx context.Context, action string) (bool, error) {
	store, err := blob.Open(ctx, blob.Join(r.Location, folder))
	if err != nil {
		return false, err
	}
	logs, err := listLogs(ctx, store)
	if err != nil {
		return false, err
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(logs))) {
		for _, key := range logs[name][:min(2, len(logs[name]))] { // The first record may be a segment of its own.
			file, err := store.Get(ctx, key)
			if err != nil {
				return false, err
			}
			start, err := io.ReadAll(io.LimitReader(file, 1<<20))
			if _ = file.Close(); err != nil {
				return false, err
			}
			if bytes.Contains(start, []byte(`"source":"user","action":"`+action+`"`)) {
				h, err := readHead(ctx, store, name)
				return !h.Sealed, err
			}
		}
	}
	return false, nil
}
