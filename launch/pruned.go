package launch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/plan"
)

// prunedAt returns when a part of the run was last pruned, or the zero time.
func (p *RunDir) prunedAt(ctx context.Context, part string) time.Time {
	if notes, _ := p.blobs.List(ctx, prunedDir+part); len(notes) > 0 { // Without the note, only a message is poorer.
		return notes[0].Modified
	}
	return time.Time{}
}

// explainPruned adds to the error of a derivation that the input which it lacks was pruned.
func (p *RunDir) explainPruned(ctx context.Context, err error) error {
	if errors.Is(err, fs.ErrNotExist) && !p.prunedAt(ctx, partInputs).IsZero() {
		return fmt.Errorf("reprise prune has deleted the inputs of %s: %w", p.name, err)
	}
	return err
}

// lostCheckpoints reports whether a record names checkpoints that a prune at that time has deleted.
func lostCheckpoints(record *episodes.Record, pruned time.Time) bool {
	return record.Episode.StartedAt.Before(pruned.Add(time.Second)) && // A bucket's times are in whole seconds.
		slices.ContainsFunc(record.Steps, func(step episodes.Step) bool { return step.Snapshot != "" })
}

// checkPrunedStates refuses a regrading that cannot do without the checkpoints that were pruned.
func (p *RunDir) checkPrunedStates(ctx context.Context, regrading *plan.Plan) error {
	pruned := p.prunedAt(ctx, partCheckpoints)
	for i := 0; i < regrading.Episodes && !pruned.IsZero(); i++ {
		job, _, err := regrading.Job("", i)
		if err != nil {
			return err
		}
		record, err := job.Parent.Load()
		if err != nil {
			return err
		}
		if !lostCheckpoints(&record, pruned) {
			continue
		}
		for step := range record.Steps {
			record.Steps[step].Snapshot = ""
		}
		if err := episodes.CheckRegrade(&record, &job); err != nil {
			return fmt.Errorf("reprise prune has deleted the checkpoints of %s, so %s cannot be graded again: %w", p.name, record.Episode.EpisodeID, err)
		}
	}
	return nil
}
