package workflows

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

// open reads the launch and starts its audit log, once. The caller holds s.loading.
func (s *session) open(ctx context.Context, config *WorkerConfig) error {
	if s.audit != nil {
		return nil
	}
	blobs, err := blob.Open(ctx, s.ref.Location)
	if err != nil {
		return err
	}
	launch, err := plan.ReadLaunch(ctx, blobs, s.ref.Launch)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && launch.RunID != s.ref.RunID) {
		return fmt.Errorf("the run is not at %s on this host; workers that share no disk need an s3:// location", s.ref.Location)
	}
	if err != nil {
		return err
	}
	redactor, err := launch.Redactor()
	if err != nil {
		return err
	}
	s.redactor.Store(redactor)
	s.blobs, s.launch = blobs, launch
	if s.audit = config.audit; s.audit == nil {
		s.audit, err = audit.Run{Location: s.ref.Location, ID: s.ref.RunID, Cache: config.Cache}.Open(ctx, redactor)
	}
	return err
}

// WithAudit returns the configuration of a worker that serves one run, and writes to a log of it
// that this process already has.
func (c WorkerConfig) WithAudit(log *audit.Log) WorkerConfig {
	c.audit = log
	return c
}

// recordEnd notes that a launch is over, which the command that started it may not be there to see.
func (w *Worker) recordEnd(ctx context.Context, s *session, result any) error {
	if w.config.audit != nil {
		return nil
	}
	s.loading.Lock()
	defer s.loading.Unlock()
	if err := s.open(ctx, &w.config); err != nil {
		return err
	}
	entry := audit.Entry{Source: "system", Action: "run.end", Parameters: s.ref, Result: result}
	return errors.Join(s.audit.Append(entry), s.audit.Commit(ctx))
}

// seal closes the audit log of a session that no activity uses, or will.
func (w *Worker) seal(s *session) {
	if s.audit == nil || s.audit == w.config.audit {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), commitTimeout)
	defer cancel()
	if err := s.audit.Close(ctx); err != nil {
		w.config.Log.Warn("closing the audit log of "+s.ref.Location, "error", err)
		return
	}
	w.config.Log.Info("closed an audit log", "run", s.ref.Location, "head", s.audit.Head())
}

func (w *Worker) sealAll() {
	w.mu.Lock()
	sessions := slices.Collect(maps.Values(w.sessions))
	clear(w.sessions)
	w.mu.Unlock()
	for _, s := range sessions {
		w.seal(s)
	}
}
