package launch

import (
	"context"
	"errors"

	"github.com/reprise/reprise/internal/audit"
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
	err = log.Append(audit.Entry{Source: "user", Action: action, Parameters: parameters, Controls: controls})
	if err = errors.Join(err, log.Commit(ctx)); err != nil {
		return nil, errors.Join(err, log.Close(ctx))
	}
	return log, nil
}

// recordLaunch comes before any episode of a launch.
func (l *launcher) recordLaunch(ctx context.Context, action string) (err error) {
	launch := &l.launch
	l.audit, err = l.openAudit(ctx, action, map[string]any{
		"run_id": launch.RunID, "launch": launch.Number, "episodes": launch.Batched.Len() + launch.Single.Len(),
		"backend": launch.Backend, "temporal": launch.Temporal.Address, "datasets": launch.Datasets, "policies": launch.Policies,
	}, map[string]any{"settings": launch.Settings, "variants": launch.Variants})
	return err
}

// recordOutcome closes the log, and gives the user its head.
func (l *launcher) recordOutcome(ctx context.Context, outcome error) error {
	if l.audit == nil {
		return outcome
	}
	entry := audit.Entry{Source: "system", Action: "run.finish", Parameters: map[string]any{"launch": l.launch.Number}}
	switch {
	case ctx.Err() != nil || errors.Is(outcome, workflows.ErrCancelled):
		entry.Source, entry.Action = "user", "run.cancel"
	case outcome != nil:
		entry.Action, entry.Result = "run.stop", outcome.Error()
	case l.Detach:
		entry.Action = "run.detach"
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelGrace)
	defer cancel()
	err := errors.Join(l.audit.Append(entry), l.audit.Close(ctx))
	if err == nil {
		l.Log.Info("audit head: " + l.audit.Head())
	}
	if outcome != nil {
		return outcome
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
