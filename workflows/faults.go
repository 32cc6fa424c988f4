package workflows

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

const (
	// refusalPause keeps a worker that cannot serve a run from draining its queue, and
	// refusalLife is how long it goes without trying again.
	refusalPause = time.Second / 2
	refusalLife  = 5 * time.Second
	// maxOffers is how often work on a run's tables is refused before no worker is taken to be able.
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

// isTransient reports whether trying again may help: the store is unavailable, another worker is
// writing the same episode's log, or the activity was cut off.
func isTransient(err error) bool {
	return blob.Temporary(err) || errors.Is(err, fs.ErrExist) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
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
		return errors.New(err.Error()) // Temporal would store its causes, which are not redacted.
	case isTransient(err):
		w.config.Log.Warn("will try again", "run", ref.Location, "error", err)
		return errors.New(err.Error())
	case isWorkerFault(err) && activity.GetInfo(ctx).Attempt < maxOffers && w.survey(ctx, ref).Workers > 1:
		return sdk.NewApplicationErrorWithOptions(err.Error(), "", sdk.ApplicationErrorOptions{NextRetryDelay: refusalPause})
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
	return batchResult{Refusal: &refusal{w.name, reason.Error()}}
}

func (w *Worker) storeAway(err error) {
	w.config.Metrics.Fault(telemetry.StoreFault)
	w.outages.Do(func() { w.config.Log.Warn("waiting for the store", "error", err) })
}

// retrier repeats a request for as long as the store is unavailable.
func (w *Worker) retrier() blob.Retrier { return blob.Retrier{OnFault: w.storeAway} }

// retryingLog keeps an episode, and the reply that it has just paid for, while the store is away.
type retryingLog struct {
	blob.Retrier
	log episodes.Log
}

func (l retryingLog) Read(ctx context.Context) (entries [][]byte, err error) {
	err = l.Do(ctx, func() (err error) {
		entries, err = l.log.Read(ctx)
		return err
	})
	return entries, err
}

func (l retryingLog) Append(ctx context.Context, number int, entry []byte) error {
	return l.Do(ctx, func() error { return l.log.Append(ctx, number, entry) })
}
