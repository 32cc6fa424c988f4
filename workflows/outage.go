package workflows

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/blob"
)

// A worker cannot tell a store that is away from one that only it cannot use. So where there are
// other workers it waits for a limited time, and then gives its batch back. If the store is away for
// all of them, the batch waits in the queue instead.
const (
	// storeTimeout is the wait for most requests, and for any whose credentials are refused.
	storeTimeout = 20 * time.Second
	// logTimeout is the wait to log a turn, since giving up loses a reply that has been paid for.
	logTimeout = 5 * time.Minute
	// companyInterval is how often a waiting worker asks whether there are others.
	companyInterval = 5 * time.Second
)

func (w *Worker) storeAway(err error) {
	w.config.Metrics.Fault(telemetry.StoreFault)
	w.outages.Do(func() { w.config.Log.Warn("waiting for the store", "error", err) })
}

// retrier repeats a request while a run's store is unavailable: for good, or until timeout if another worker could take over.
func (w *Worker) retrier(s *session, timeout time.Duration) blob.Retrier {
	return blob.Retrier{OnFault: func(err error, waited time.Duration) bool {
		w.storeAway(err)
		s.storeFailed.Store(true)
		expired := waited > timeout || waited > storeTimeout && errors.Is(err, blob.ErrCredentials)
		return !expired || w.config.Fleet == nil || w.isAlone(s.ref)
	}}
}

// company is what the last survey for isAlone found.
type company struct {
	surveys rate.Sometimes
	alone   atomic.Bool
}

// isAlone reports whether no other worker serves the backend. All requests that wait for the store share the answer.
func (w *Worker) isAlone(ref launchRef) bool {
	w.company.surveys.Do(func() { w.company.alone.Store(w.survey(w.running, ref).Workers < 2) })
	return w.company.alone.Load()
}

// checkStore fails if the store has failed this worker and still does, so that it starts no
// episodes that it could not record.
func (w *Worker) checkStore(ctx context.Context, s *session) error {
	if !s.storeFailed.Load() {
		return nil
	}
	err := s.blobs.Put(ctx, holdersDir+w.queue, nil)
	s.storeFailed.Store(err != nil)
	return err
}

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
