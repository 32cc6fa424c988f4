package launch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/workflows"
)

// Audit names the run's audit trail.
func (p *RunDir) Audit() audit.Run {
	return audit.Run{Location: p.location, ID: p.Manifest.RunID, Cache: p.cache}
}

// openAudit starts this process's log, with a record of what a user has asked for.
func (p *RunDir) openAudit(ctx context.Context, action string, parameters, controls any) (*audit.Log, error) {
	redactor, err := p.Manifest.Redactor()
	if err != nil {
		return nil, err
	}
	log, err := p.Audit().Open(ctx, redactor)
	if err != nil {
		return nil, err
	}
	entry := audit.Entry{Source: "user", Action: action, Parameters: parameters, Controls: controls}
	if err := errors.Join(log.Append(entry), log.Commit(ctx)); err != nil {
		return nil, errors.Join(err, log.Close(ctx))
	}
	return log, nil
}

// recordLaunch comes before any episode of a launch.
func (d *driver) recordLaunch(ctx context.Context, action string) (err error) {
	if err := d.noteOrigin(ctx); err != nil {
		return err
	}
	launch := &d.launch
	d.audit, err = d.openAudit(ctx, action, map[string]any{
		"run_id": launch.RunID, "launch": launch.Number, "episodes": d.pending(),
		"backend": launch.Backend, "temporal": launch.Temporal.Address, "datasets": launch.Datasets, "policies": launch.Policies,
	}, map[string]any{"settings": launch.Settings, "variants": launch.Variants})
	return err
}

// recordOutcome closes the log with how the launch has ended, and returns that outcome.
func (d *driver) recordOutcome(ctx context.Context, outcome error) error {
	if d.audit == nil {
		return outcome
	}
	entry := audit.Entry{Source: "system", Action: "run.finish", Parameters: map[string]any{"launch": d.launch.Number}}
	switch {
	case d.Detach && outcome == nil, d.outside() && errors.Is(outcome, errServiceStopped):
		entry.Action = "run.detach"
	case ctx.Err() != nil && !d.rollout, errors.Is(outcome, workflows.ErrCancelled):
		entry.Source, entry.Action = "user", "run.cancel"
	case outcome != nil:
		entry.Action, entry.Result = "run.stop", outcome.Error()
	}
	return cmp.Or(outcome, closeAudit(d.audit, entry, d.Log))
}

// closeAudit ends a log with a last entry, and gives the user its head.
func closeAudit(trail *audit.Log, last audit.Entry, log *slog.Logger) error {
	ctx, cancel := context.WithTimeout(blob.WaitOutOutages(context.Background(), log), cancelGrace)
	defer cancel()
	err := errors.Join(trail.Append(last), trail.Close(ctx))
	if err == nil {
		log.Info("audit head: " + trail.Head())
	}
	return err
}

// recordCancel is for a launch on an outside server, which no run command may be following.
func (p *RunDir) recordCancel(ctx context.Context, launch int) error {
	log, err := p.openAudit(ctx, "run.cancel", map[string]any{"launch": launch}, nil)
	if err != nil {
		return err
	}
	return log.Close(ctx)
}
