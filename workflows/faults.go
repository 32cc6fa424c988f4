package workflows

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/plan"
)

const (
	// refusalPause keeps a worker that cannot serve a run from draining its queue, and
	// refusalLife is how long it goes without trying again.
	refusalPause = time.Second / 2
	refusalLife  = 5 * time.Second
	// outagePause is how long work that the store or the host has failed waits before any worker may try it again.
	outagePause = 2 * time.Second
	// maxOffers is how often one activity meets a worker's fault before that is taken to last.
	maxOffers = 20
)

// workerFault is an error that another worker may well not have, such as a missing environment
// variable or credential.
type workerFault struct{ error }

func (f workerFault) Unwrap() error { return f.error }

func isWorkerFault(err error) bool { return errors.As(err, new(workerFault)) }

// blameWorker marks an error in reaching a run as a workerFault, unless every worker would have it.
func (w *Worker) blameWorker(err error) error {
	if err == nil || w.config.Fleet == nil || isTransient(err) || errors.Is(err, plan.ErrCorrupt) {
		return err
	}
	return workerFault{err}
}

// isHostFault reports whether an error comes of this worker's credentials or of its system, such as a full disk.
func isHostFault(err error) bool {
	return errors.Is(err, blob.ErrCredentials) || errors.As(err, new(syscall.Errno))
}

// retryAfter has Temporal offer the activity again. It keeps only the error's text, as its causes are not redacted.
func retryAfter(pause time.Duration, err error) error {
	return sdk.NewApplicationErrorWithOptions(err.Error(), "", sdk.ApplicationErrorOptions{NextRetryDelay: pause})
}

// isTransient reports whether trying again may help: the store or a registry is unavailable, another
// worker is writing the same episode's log, or the activity was cut off.
func isTransient(err error) bool {
	return blob.Temporary(err) || errors.Is(err, fetch.ErrUnavailable) || errors.Is(err, fs.ErrExist) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// sortLastingFault decides what becomes of a batch whose fault will not pass by itself. It goes to other
// workers if this one may be the cause, and otherwise the run stops.
func (w *Worker) sortLastingFault(ctx context.Context, s *session, err error) (batchResult, error) {
	if w.hostIsBroken() { // The run waits for a sound worker, and this one is on its way out.
		return batchResult{}, nil
	}
	redact := s.redactor.Load().Error
	if w.config.Fleet != nil && !isWorkerFault(err) && isHostFault(err) && activity.GetInfo(ctx).Attempt < maxOffers {
		w.config.Log.Warn("will try again", "run", s.ref.Location, "error", redact(err))
		return batchResult{}, retryAfter(outagePause, redact(err))
	}
	if errors.Is(err, policy.ErrFatal) || isHostFault(err) { // Its key, its program or its disk may be this worker's own.
		err = w.blameWorker(err)
	}
	if isWorkerFault(err) {
		return w.refuse(ctx, s.ref, redact(err)), nil
	}
	s.fail(err)
	return batchResult{}, w.classify(ctx, s.ref, redact(err))
}

// classify has Temporal retry a transient fault, and stop the run for any other.
func (w *Worker) classify(ctx context.Context, ref launchRef, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case blob.Temporary(err):
		w.storeAway(err)
		return retryAfter(outagePause, err)
	case isTransient(err):
		w.config.Log.Warn("will try again", "run", ref.Location, "error", err)
		return errors.New(err.Error())
	case isWorkerFault(err) && activity.GetInfo(ctx).Attempt < maxOffers && w.survey(ctx, ref).Workers > 1:
		return retryAfter(refusalPause, err)
	case w.config.Fleet != nil:
		w.config.Log.Error("stopping a run", "run", ref.Location, "error", err)
		err = fmt.Errorf("worker %s: %w", w.name, err)
	}
	if w.config.OnFatal != nil {
		w.config.OnFatal(err)
	}
	return sdk.NewNonRetryableApplicationError(err.Error(), "", nil)
}

// refuse hands a batch back, and tells its run why.
func (w *Worker) refuse(ctx context.Context, ref launchRef, reason error) batchResult {
	w.config.Metrics.Fault(telemetry.RunFault)
	w.refusals.Do(func() { w.config.Log.Error("cannot serve a run", "run", ref.Location, "error", reason) })
	select {
	case <-time.After(refusalPause):
	case <-ctx.Done():
	}
	return batchResult{Refusal: &refusal{w.name, reason.Error(), w.survey(ctx, ref).Workers}}
}
