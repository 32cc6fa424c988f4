package episodes

import (
	"context"

	"github.com/reprise/reprise/datasets"
)

// Snapshot is Prepare, and returns the snapshot's identity: empty for a task that needs no sandbox.
func (e *Engine) Snapshot(ctx context.Context, task *datasets.Task, settings Settings) (string, error) {
	ep := e.newEpisode(Job{Task: task, Settings: settings})
	err := ep.prepare(ctx)
	return ep.row.Snapshot, err
}
