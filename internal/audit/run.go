package audit

import (
	"context"
	"fmt"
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
	config := Config{Dir: filepath.Join(r.Location, folder), Redactor: redactor, RunID: r.ID}
	config.Sink, _ = defaultSink.Load().(Sink)
	if blob.IsBucket(r.Location) {
		store, err := blob.Open(ctx, blob.Join(r.Location, folder))
		if err != nil {
			return nil, err
		}
		config.Dir = filepath.Join(r.Cache, folder, digest([]byte(r.Location + " " + r.ID))[:32])
		config.Bucket = store
	}
	log, err := Open(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("the audit log: %w", err)
	}
	return log, nil
}
