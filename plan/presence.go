package plan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/reprise/reprise/internal/blob"
)

// heartbeat says when the process of a launch was last alive, or with the zero time that it has ended.
type heartbeat struct {
	FormatVersion int       `json:"format_version"`
	Seen          time.Time `json:"seen"`
}

func (l *Launch) presenceKey(suffix string) string {
	return fmt.Sprintf("presence/%06d.%s", l.Number, suffix)
}

// SetSeen stores a heartbeat. The zero time says that there will be no more.
func (l *Launch) SetSeen(ctx context.Context, store blob.Store, at time.Time) error {
	return writeJSON(ctx, store.Put, l.presenceKey("json"), heartbeat{FormatVersion, at.UTC()})
}

// LastSeen returns the time of the latest heartbeat, of which the launch's start is the first.
func (l *Launch) LastSeen(ctx context.Context, store blob.Store) (time.Time, error) {
	var s heartbeat
	err := readVersioned(ctx, store, l.presenceKey("json"), &s)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrCorrupt) {
		return l.StartedAt, nil
	}
	return s.Seen, err
}

// AskToStop leaves a request that AskedToStop finds.
func (l *Launch) AskToStop(ctx context.Context, store blob.Store) error {
	return store.Put(ctx, l.presenceKey("cancel"), nil)
}

// AskedToStop reports whether anyone has called AskToStop.
func (l *Launch) AskedToStop(ctx context.Context, store blob.Store) (bool, error) {
	return store.Exists(ctx, l.presenceKey("cancel"))
}

// Superseded reports whether the run has a later launch.
func (l *Launch) Superseded(ctx context.Context, store blob.Store) (bool, error) {
	return store.Exists(ctx, launchKey(l.Number+1))
}
