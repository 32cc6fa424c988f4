package snapshots

import (
	"errors"
	"fmt"
	"strings"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// RemoveCheckpoints deletes checkpoints by the IDs that List gives. One that is gone is no error,
// and one that a process uses is ErrInUse. One that a later checkpoint needs is retired.
func (s *Store) RemoveCheckpoints(ids []string) error {
	var errs []error
	for _, id := range ids {
		name := strings.TrimPrefix(id, digestPrefix)
		if _, err := s.removeOrRetire(cache.Ref{Kind: kindCheckpoint, Name: name}); err != nil {
			errs = append(errs, fmt.Errorf("checkpoint %.12s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}
