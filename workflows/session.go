package workflows

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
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

// session is what a worker holds of one launch, all of which comes from the run's store. Every
// activity of the launch shares it. It is filled in two steps, each taken once: open reads the
// launch, which is enough for work on the tables, and Worker.load then makes the plan and the
// engine. It is dropped, and its audit log closed, when no activity has used it for sessionIdle.
type session struct {
	ref   launchRef
	store *store.Store
	// alive ends, with the cause, when a fault stops the run.
	alive context.Context
	fail  context.CancelCauseFunc

	// users and expiry are guarded by Worker.mu.
	users  int
	expiry *time.Timer

	// opening guards the fields below it while open sets them.
	opening  sync.Mutex
	launch   *plan.Launch
	blobs    blob.Store
	audit    *audit.Log
	redactor atomic.Pointer[redact.Redactor]
	// streamed says that a client reads the run's episodes as they end.
	streamed bool

	// loading guards the fields below it while Worker.load sets them.
	loading sync.Mutex
	plan    *plan.Plan
	engine  *episodes.Engine
	// refused is why the last load failed, at refusedAt, if that was a workerFault.
	refused   error
	refusedAt time.Time

	// storeFailed is set from a fault of the store until checkStore finds it back.
	storeFailed atomic.Bool

	// checked maps the key of each environment that is known to match the run's to its digest.
	// noted has the keys of the builds that this worker has announced to the run.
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
				w.closeAudit(s)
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

// open reads the launch and starts its audit log, once.
func (s *session) open(ctx context.Context, config *WorkerConfig) error {
	s.opening.Lock()
	defer s.opening.Unlock()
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
	if s.streamed, err = s.store.Streamed(ctx); err != nil {
		return err
	}
	s.redactor.Store(redactor)
	s.blobs, s.launch, s.audit = blobs, launch, config.Audit
	if s.audit == nil {
		s.audit, err = audit.Run{Location: s.ref.Location, ID: s.ref.RunID, Cache: config.Cache}.Open(ctx, redactor)
	}
	return err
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
	err := w.blameWorker(w.loadPlan(ctx, s))
	if isWorkerFault(err) {
		s.refused, s.refusedAt = err, time.Now()
	}
	if err != nil {
		return err
	}
	if fleet := w.config.Fleet; fleet == nil {
		s.engine = w.config.Engine.WithHost(s.launch.HostImage)
	} else {
		shared := blob.RetryingStore{Retrier: w.retrier(s, storeTimeout), Store: cmp.Or(fleet.Snapshots, s.blobs)}
		s.engine = episodes.NewEngine(fleet.Sandboxes.WithRemote(shared).WithHost(s.launch.HostImage))
		w.announceEarlierBuilds(ctx, s)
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
	if err := p.NewPolicies(false); err != nil {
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
	if s.isOutage(key, err) {
		return "", err
	} else if err != nil {
		return "", nil // The episode will record, as its error, that the image cannot be resolved.
	}
	if _, known := s.launch.Environments[key]; known {
		err = s.launch.SameEnvironments(map[string]string{key: digest})
	} else if digest != "" {
		err = w.retrier(s, storeTimeout).Do(ctx, func() error { return plan.Pin(ctx, s.blobs, key, digest, w.name) })
	}
	if err == nil {
		s.checked.Store(key, digest)
	}
	return digest, err
}

// closeAudit closes the audit log of a session that no activity uses, or will.
func (w *Worker) closeAudit(s *session) {
	if s.audit == nil || s.audit == w.config.Audit {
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
