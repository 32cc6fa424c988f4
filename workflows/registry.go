package workflows

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/snapshots"
)

// registryTimeout is how long a fleet's worker waits for a registry before it gives its batch back, as another may reach it.
const registryTimeout = time.Minute

// limitPulls returns the context for an episode's pulls.
func (w *Worker) limitPulls(ctx context.Context) context.Context {
	if w.config.Fleet == nil {
		return ctx
	}
	return fetch.WithLimit(ctx, registryTimeout)
}

// isOutage reports whether an environment failed to resolve through no fault of its own. A registry that
// does not answer here did so when the launch began, unless the launch says otherwise.
func (s *session) isOutage(key string, err error) bool {
	return snapshots.IsOutage(err) && !slices.Contains(s.launch.Unresolved, key)
}

// blameRegistry sorts the error of a registry that a fleet's worker has yet to get through to. One that
// is denied, or does not know the registry's name, leaves the run to others. Any other tries again.
func (w *Worker) blameRegistry(err error) error {
	lookup, _ := errors.AsType[*net.DNSError](err)
	switch {
	case w.config.Fleet == nil || !snapshots.MayBeMisnamed(err):
		return err
	case errors.As(err, new(snapshots.DeniedError)), lookup != nil && lookup.IsNotFound:
		return workerFault{err}
	}
	return fetch.Transient(err)
}
