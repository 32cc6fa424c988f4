package workflows

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/plan"
)

// sessionIdle is how long a worker remembers a launch that gives it no work.
const sessionIdle = 10 * time.Minute

// session is what a worker holds of one launch. It comes from the run's store alone.
type session struct {
	ref   launchRef
	store *store.Store
	// alive ends, with the cause, when a fault stops the run.
	alive context.Context
	fail  context.CancelCauseFunc

	// users and expiry are guarded by Worker.mu.
	users  int
	expiry *time.Timer

	loading  sync.Mutex
	launch   *plan.Launch
	plan     *plan.Plan
	engine   *episodes.Engine
	blobs    blob.Store
	audit    *audit.Log
	redactor atomic.Pointer[redact.Redactor]
	// refused is why the last load failed, at refusedAt, if it was unfit.
	refused   error
	refusedAt time.Time

	// checked holds by their keys the digests of the environments that match the run's, and noted the
	// keys of the builds that the run knows this worker to hold.
	checked, noted sync.Map
}

// session returns the session of a launch, and the function that gives it up.
func (w *Worker) session(ctx context.Context, ref launchRef) (*session, func(), error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.sessions[ref]
	if s == nil {
		records, err := store.Open(ctx, ref.Location)
		if err != nil {
			return nil, nil, err
		}
		s = &session{ref: ref, store: records}
		s.alive, s.fail = context.WithCancelCause(context.Background())
		s.expiry = time.AfterFunc(sessionIdle, func() {
			w.mu.Lock()
			idle := s.users == 0 && w.sessions[ref] == s
			if idle {
				delete(w.sessions, ref)
			}
			w.mu.Unlock()
			if idle {
				w.seal(s)
			}
		})
		w.sessions[ref] = s
	}
	s.users++
	return s, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		s.users--
		s.expiry.Reset(sessionIdle)
	}, nil
}

// local marks a fault in reaching a run as this worker's own, unless every worker would have it.
func (w *Worker) local(err error) error {
	if err == nil || w.config.Fleet == nil || passing(err) || errors.Is(err, plan.ErrCorrupt) {
		return err
	}
	return unfit{err}
}

// load reads the launch and its inputs, once.
func (w *Worker) load(ctx context.Context, s *session) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	if s.plan != nil {
		return nil
	}
	if time.Since(s.refusedAt) < refusalLife {
		return s.refused
	}
	err := w.local(w.loadPlan(ctx, s))
	if isUnfit(err) {
		s.refused, s.refusedAt = err, time.Now()
	}
	if err != nil {
		return err
	}
	if fleet := w.config.Fleet; fleet == nil {
		s.engine = w.config.Engine.WithHost(s.launch.HostImage)
	} else {
		shared := blob.RetryingStore{Retrier: w.retrier(), Store: fleet.Snapshots}
		if shared.Store == nil {
			shared.Store = s.blobs
		}
		s.engine = episodes.NewEngine(fleet.Sandboxes.WithRemote(shared).WithHost(s.launch.HostImage))
		w.noteBuilds(ctx, s)
		w.config.Log.Info("serving a run", "run", s.ref.Location, "run_id", s.ref.RunID, "launch", s.ref.Launch)
	}
	return nil
}

func (w *Worker) loadPlan(ctx context.Context, s *session) error {
	if err := s.open(ctx, &w.config); err != nil {
		return err
	}
	if w.config.Fleet != nil { // This host's credentials may read, and not write.
		if err := s.blobs.Check(ctx); err != nil {
			return err
		}
	}
	p, err := s.launch.Load(ctx, s.blobs, w.config.Cache)
	if err != nil {
		return err
	}
	if p.Episodes != s.launch.Episodes {
		return fmt.Errorf("the run has %d episodes, but this worker finds %d; give it reprise %s",
			s.launch.Episodes, p.Episodes, s.launch.Versions["reprise"])
	}
	if err := p.Arm(false); err != nil {
		return err
	}
	s.plan = p
	return nil
}

// checkEnvironment refuses a task that would not start here as it does in the rest of the run,
// and returns the digest of its environment.
func (w *Worker) checkEnvironment(ctx context.Context, s *session, combination *plan.Combination, task *datasets.Task) (string, error) {
	key := combination.EnvironmentKey(task)
	if digest, ok := s.checked.Load(key); ok {
		return digest.(string), nil
	}
	digest, err := combination.Environment(ctx, s.engine, task)
	if err != nil {
		return "", nil // The episode will record, as its error, that the image cannot be resolved.
	}
	if _, known := s.launch.Environments[key]; known {
		err = s.launch.SameEnvironments(map[string]string{key: digest})
	} else if digest != "" {
		err = w.retrier().Do(ctx, func() error { return plan.Pin(ctx, s.blobs, key, digest, w.name) })
	}
	if err == nil {
		s.checked.Store(key, digest)
	}
	return digest, err
}
