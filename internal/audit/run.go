package audit

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/redact"
)

const folder = "audit"

// Run says where a run is kept.
type Run struct {
	// Location is its folder or bucket.
	Location, ID string
	// Cache holds the local copy of a log that is uploaded to a bucket.
	Cache string
}

// Open starts this process's log of the run.
func (r Run) Open(ctx context.Context, redactor *redact.Redactor) (*Log, error) {
	config := Config{Dir: filepath.Join(r.Location, folder), Redactor: redactor}
	if blob.IsBucket(r.Location) {
		store, err := blob.Open(ctx, blob.Join(r.Location, folder))
		if err != nil {
			return nil, err
		}
		config.Dir = filepath.Join(r.Cache, folder, digest([]byte(r.Location + " " + r.ID))[:32])
		config.Upload = store.Put
		config.Uploaded = func(ctx context.Context) fs.FS { return bucket{ctx, store} }
	}
	log, err := Open(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("the audit log: %w", err)
	}
	return log, nil
}

// Verify checks the run's trail.
func (r Run) Verify(ctx context.Context, digests ...string) (Report, error) {
	if !blob.IsBucket(r.Location) {
		return Verify(os.DirFS(filepath.Join(r.Location, folder)), digests...)
	}
	store, err := blob.Open(ctx, blob.Join(r.Location, folder))
	if err != nil {
		return Report{}, err
	}
	return Verify(bucket{ctx, store}, digests...)
}
