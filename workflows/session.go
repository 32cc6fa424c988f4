package workflows

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/plan"
	"github.com/reprise/reprise/internal/redact"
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
	blobs    blob.Store
	audit    *audit.Log
	redactor atomic.Pointer[redact.Redactor]

	// checked holds the keys of the environments that match the run's.
	checked sync.Map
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

// load reads the launch and its inputs, once.
func (s *session) load(ctx context.Context, config *WorkerConfig) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	if s.plan != nil {
		return nil
	}
	if err := s.open(ctx, config); err != nil {
		return err
	}
	launch := s.launch
	p, err := plan.Load(ctx, s.blobs, launch.Spec, config.Cache)
	if err != nil {
		return err
	}
	if p.Episodes != launch.Episodes {
		return fmt.Errorf("the run has %d episodes, but this worker finds %d; give it reprise %s",
			launch.Episodes, p.Episodes, launch.Versions["reprise"])
	}
	if err := p.Arm(false); err != nil {
		return err
	}
	s.plan = p
	return nil
}

// checkEnvironment refuses a task that would not start here as it does in the rest of the run.
func (s *session) checkEnvironment(ctx context.Context, engine *episodes.Engine, cell *plan.Cell, task *datasets.Task) error {
	key := cell.EnvironmentKey(task)
	if _, ok := s.checked.Load(key); ok || s.launch.Environments[key] == "" {
		return nil
	}
	// If the image cannot be resolved, the episode will record that as its error.
	if digest, err := cell.Environment(ctx, engine, task); err == nil {
		if err := s.launch.SameEnvironments(map[string]string{key: digest}); err != nil {
			return err
		}
		s.checked.Store(key, true)
	}
	return nil
}
