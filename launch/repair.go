package launch

import (
	"context"
	"errors"
	"log/slog"
)

// Repair mends the damaged files of a run that is not in use, and returns a sentence for each fault.
// What it has mended goes into the run's audit log.
func (p *RunDir) Repair(ctx context.Context, log *slog.Logger) ([]string, error) {
	defer p.unlock()
	if err := p.lock(ctx); err != nil {
		return nil, err
	}
	// A driver without a server of its own refuses a launch that is under way anywhere.
	d := &driver{launcher: &launcher{Options: Options{Log: log}}, RunDir: p}
	if err := d.findRunning(ctx); err != nil {
		return nil, err
	}
	mended, err := p.Store.Repair(ctx)
	if len(mended) == 0 {
		return nil, err
	}
	trail, auditErr := p.openAudit(ctx, "run.repair", map[string]any{"mended": mended}, nil)
	if auditErr == nil {
		auditErr = trail.Close(ctx)
	}
	return mended, errors.Join(err, auditErr)
}
