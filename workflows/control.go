package workflows

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"

	"github.com/reprise/reprise/internal/audit"
)

// heartbeat sends an activity's heartbeats, which are also how it learns that it is cancelled, until
// the returned function is called. The more activities there are, the less often each one beats.
// On a fleet each beats as seldom as is safe, since heartbeats are most of what its server does.
func (w *Worker) heartbeat(ctx context.Context) (stop func()) {
	w.activities.Add(1)
	info := activity.GetInfo(ctx)
	longest := info.HeartbeatTimeout / 4
	beating, cancel := context.WithCancel(ctx)
	go func() {
		for last := time.Now(); ; {
			select {
			case <-beating.Done():
				return
			case <-time.After(time.Second):
			}
			if since := time.Since(last); since < longest && (w.config.Fleet != nil || since < time.Duration(w.activities.Load())*25*time.Millisecond) {
				continue
			}
			// The SDK ends an activity when one heartbeat is slow, which would throw away the episodes
			// of a whole fleet when the server restarts. So it is asked only once the answer is known.
			last = time.Now()
			err := w.client.inner.RecordActivityHeartbeat(beating, info.TaskToken)
			if sdk.IsCanceledError(err) || errors.As(err, new(*serviceerror.NotFound)) {
				activity.RecordHeartbeat(ctx)
			}
		}
	}()
	return func() {
		cancel()
		w.activities.Add(-1)
	}
}

// survey is the activity that counts the workers of a run's backend.
func (w *Worker) survey(ctx context.Context, ref launchRef) fleetSize {
	fleet, err := w.client.fleetSize(ctx, ref.Backend)
	if err != nil || fleet.Workers == 0 {
		// The run can go on at the pace of this worker until the next survey.
		fleet = fleetSize{Workers: 1, Batched: w.config.Capacity.Slots(false), Single: w.config.Capacity.Slots(true)}
	}
	fleet.Lagging = fleet.Workers * int(w.lagging.Load())
	return fleet
}

// flush is the activity that moves a run's committed batches into its tables. On a fleet it returns
// this worker's queue, since it now has the index that another would have to read first.
func (w *Worker) flush(ctx context.Context, ref launchRef) (queue string, err error) {
	if w.config.Fleet != nil {
		queue = w.queue
	}
	return queue, w.onTables(ctx, ref, func(s *session) error {
		_, err := s.store.Flush(ctx)
		return err
	})
}

// finish is the last activity of a launch, however that ends. It completes the tables.
func (w *Worker) finish(ctx context.Context, ref launchRef) error {
	return w.onTables(ctx, ref, func(s *session) error {
		counts, err := s.store.Finish(ctx)
		// The command that started the launch may not be there to see it end.
		if err == nil && w.config.Audit == nil {
			entry := audit.Entry{Source: "system", Action: "run.end", Parameters: ref, Result: counts}
			err = errors.Join(s.audit.Append(entry), s.audit.Commit(ctx))
		}
		if err == nil && w.config.Fleet != nil {
			s.dropHolderNotes(ctx)
			w.config.Tracer.Run(ref.trace(), s.launch.StartedAt)
			w.config.Log.Info("a run has ended", "run", ref.Location, "pass", counts.Pass, "fail", counts.Fail, "errors", counts.Error)
		}
		return err
	})
}

// onTables runs the body of an activity that changes a run's tables, with heartbeats and an open
// session, and classifies its error.
func (w *Worker) onTables(ctx context.Context, ref launchRef, change func(*session) error) error {
	defer w.heartbeat(ctx)()
	s, release, err := w.session(ctx, ref)
	if err != nil {
		return w.classify(ctx, ref, w.blameWorker(err))
	}
	defer release()
	// Opening checks the run's id: a folder of the same name on another host is not the run.
	err = w.blameWorker(s.open(ctx, &w.config))
	if err == nil {
		err = change(s)
		if err != nil && !isTransient(err) && (isHostFault(err) || w.hostIsBroken()) {
			err = w.blameWorker(err)
		}
	}
	return w.classify(ctx, ref, s.redactor.Load().Error(err))
}
