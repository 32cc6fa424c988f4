package launch

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// Branch plans continuations of one of the run's episodes, from the state after a step. Step -1
// stands for the last.
func (p *RunDir) Branch(ctx context.Context, d plan.Derivation, episodeID string, step int) (*plan.Plan, []string, error) {
	record, err := p.Store.Record(ctx, episodeID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, refusef("%s has no episode %q; the ids are in its episode_id column, and in `reprise view`", p.name, episodeID)
	} else if err != nil {
		return nil, nil, err
	}
	if step == -1 {
		step = len(record.Steps) - 1
	}
	derived, warnings, err := p.source(d).Branch(ctx, record, step)
	if p.Manifest.Backend == "container" {
		warnings = append(warnings, "the container backend keeps the files and the shell's state, but no running process")
	}
	if lostCheckpoints(&record, p.prunedAt(ctx, partCheckpoints)) {
		warnings = append(warnings, "reprise prune has deleted the checkpoints of "+p.name)
	}
	return derived, warnings, Refuse(p.explainPruned(ctx, err))
}

// Regrade plans the grading of all of the run's episodes again.
func (p *RunDir) Regrade(ctx context.Context, d plan.Derivation) (*plan.Plan, []string, error) {
	derived, warnings, err := p.source(d).Regrade(ctx, p.Store.All(ctx))
	if err == nil && !d.Partial {
		err = p.checkPrunedStates(ctx, derived)
	}
	return derived, warnings, Refuse(p.explainPruned(ctx, err))
}

// source fills in what a derivation needs to know of the run.
func (p *RunDir) source(d plan.Derivation) plan.Derivation {
	d.From, d.Store, d.Cache, d.Location = p.Manifest, p.blobs, p.cache, p.local
	return d
}

// Enter calls use in a sandbox that is in the state from which a plan's first episode would start, or go on.
// A state that this host cannot reach is BadInput.
// With a nil use, it only checks that an episode of the plan could start there.
func Enter(ctx context.Context, p *plan.Plan, config backends.Config, use func(cell *runner.Cell, env []string) error) error {
	if err := p.InstallAgents(ctx, nil, config.Cache, slog.Default()); err != nil {
		return Refuse(err)
	}
	job, _, err := p.Job("", 0)
	if err != nil {
		return err
	}
	sandboxes, err := openBackend(ctx, config)
	if err != nil {
		return err
	}
	engine := episodes.NewEngine(sandboxes.WithHost(p.Hide(hostfs.NewView())))
	enter, entered := engine.InStart, false
	if job.Parent != nil {
		enter, job.Parent.Unscored = engine.InParent, use != nil
	}
	err = enter(ctx, job, func(cell *runner.Cell, env []string) error {
		entered = true
		if use == nil {
			return nil
		}
		return use(cell, env)
	})
	if !entered && ctx.Err() == nil {
		err = Refuse(err)
	}
	return errors.Join(err, sandboxes.Close())
}
