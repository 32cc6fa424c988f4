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
)

const (
	// refusalPause keeps a worker that cannot serve a run from draining its queue, and
	// refusalLife is how long it goes without trying again.
	refusalPause = time.Second / 2
	refusalLife  = 5 * time.Second
	// maxOffers is how often work on a run's tables is refused before no worker is taken to be able.
	maxOffers = 20
)

// unfit is a fault that another worker may well not have, such as a missing variable or credential.
type unfit struct{ error }

func (u unfit) Unwrap() error { return u.error }

func isUnfit(err error) bool { return errors.As(err, new(unfit)) }

// passing covers a store that is away, and an episode's log that another worker is also writing.
func passing(err error) bool {
	return blob.Temporary(err) || errors.Is(err, fs.ErrExist) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// classify has Temporal retry a fault that may pass, and stop the run for any other.
func (w *Worker) classify(ctx context.Context, ref launchRef, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case blob.Temporary(err):
		w.storeAway(err)
		return errors.New(err.Error()) // Temporal would store its causes, which are not redacted.
	case passing(err):
		w.config.Log.Warn("will try again", "run", ref.Location, "error", err)
		return errors.New(err.Error())
	case isUnfit(err) && activity.GetInfo(ctx).Attempt < maxOffers && w.survey(ctx, ref).Workers > 1:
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

func (w *Worker) retrier() blob.Retrier { return blob.Retrier{OnFault: w.storeAway} }

// retryingLog keeps an episode, and the reply that it has just paid for, while the store is away.
type retryingLog struct {
	blob.Retrier
	log episodes.Log
}

func (p retryingLog) Read(ctx context.Context) (entries [][]byte, err error) {
	err = p.Do(ctx, func() (err error) {
		entries, err = p.log.Read(ctx)
		return err
	})
	return entries, err
}

func (p retryingLog) Append(ctx context.Context, number int, entry []byte) error {
	return p.Do(ctx, func() error { return p.log.Append(ctx, number, entry) })
}
