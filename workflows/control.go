package workflows

import (
	"context"
	"errors"
	"time"

	"go.temporal.io/api/serviceerror"
	"go.temporal.io/sdk/activity"
	sdk "go.temporal.io/sdk/temporal"
)

// beat sends an activity's heartbeats, which are also how it learns that it is cancelled, until
// the returned function is called. The more activities there are, the less often each one beats.
// On a fleet each beats as seldom as is safe, since heartbeats are most of what its server does.
func (w *Worker) beat(ctx context.Context) (stop func()) {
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

func (w *Worker) survey(ctx context.Context, ref launchRef) capacity {
	fleet, err := w.client.capacity(ctx, ref.Backend)
	if err != nil || fleet.Workers == 0 {
		// The run can go on at the pace of this worker until the next survey.
		return capacity{1, cap(w.batched.slots), cap(w.single.slots)}
	}
	return fleet
}

func (w *Worker) flush(ctx context.Context, ref launchRef) error {
	return w.onTables(ctx, ref, func(s *session) error {
		_, err := s.store.Flush(ctx)
		return err
	})
}

func (w *Worker) finish(ctx context.Context, ref launchRef) error {
	return w.onTables(ctx, ref, func(s *session) error {
		counts, err := s.store.Finish(ctx)
		if err == nil {
			err = w.recordEnd(ctx, s, counts)
		}
		if err == nil && w.config.Fleet != nil {
			s.dropNotes(ctx)
			w.config.Tracer.Run(ref.trace(), s.launch.StartedAt)
			w.config.Log.Info("a run has ended", "run", ref.Location, "pass", counts.Pass, "fail", counts.Fail, "errors", counts.Error)
		}
		return err
	})
}

// onTables is the frame of an activity that changes a run's tables.
func (w *Worker) onTables(ctx context.Context, ref launchRef, change func(*session) error) error {
	defer w.beat(ctx)()
	s, release, err := w.session(ctx, ref)
	if err != nil {
		return w.classify(ctx, ref, w.local(err))
	}
	defer release()
	// A folder of the same name on another host is not the run.
	s.loading.Lock()
	err = w.local(s.open(ctx, &w.config))
	s.loading.Unlock()
	if err == nil {
		if err = change(s); err != nil && !passing(err) && w.atFault() {
			err = unfit{err}
		}
	}
	return w.classify(ctx, ref, s.redactor.Load().Error(err))
}
