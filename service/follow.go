package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

// A rollout is a run of its own, at rollouts/ID. It exists once rollout.json is there, and is named
// under pending/ until it has ended.
const (
	rolloutPrefix  = plan.RolloutPrefix
	pendingPrefix  = "pending/"
	rolloutFile    = "/rollout.json"
	rolloutVersion = 2

	// collectInterval is how long a committed episode may wait to be streamed.
	collectInterval = 250 * time.Millisecond
	retryInterval   = 2 * time.Second
)

const (
	stateRunning    = "running"
	stateCancelling = "cancelling"
	stateFinished   = "finished"
	stateCancelled  = "cancelled"
	stateFailed     = "failed"
)

var rolloutID = regexp.MustCompile(`^[a-z0-9]{20}$`)

// Runs carries out durable runs.
type Runs interface {
	// Create stores a plan as a run that has yet to start.
	Create(ctx context.Context, location, runID string, p *plan.Plan) error
	// Drive runs whatever of a stored run is left, and stops it early once cancelled ends. If
	// ctx ends first, a later Drive goes on with it.
	Drive(ctx, cancelled context.Context, location string) error
}

// RolloutStatus is how far a rollout has come.
type RolloutStatus struct {
	ID            string `json:"id"`
	State         string `json:"state" enum:"running,cancelling,finished,cancelled,failed"`
	Episodes      int    `json:"episodes" doc:"The number asked for."`
	GroupSize     int    `json:"group_size" doc:"The episodes of each task."`
	Done          int    `json:"done"`
	Errors        int    `json:"errors" doc:"Those of the episodes done that ended in error."`
	PolicyVersion string `json:"policy_version,omitempty"`
	Error         string `json:"error,omitempty" doc:"Why it failed."`
}

func (r *RolloutStatus) ended() bool { return r.State != stateRunning && r.State != stateCancelling }

// rolloutRecord is rollout.json.
type rolloutRecord struct {
	FormatVersion int `json:"format_version"`
	RolloutStatus
	// Request is the digest of what was asked for.
	Request string `json:"request"`
}

// rollouts holds those that have not ended.
type rollouts struct {
	starting sync.Mutex

	mu   sync.Mutex
	open map[string]*rollout
}

func (all *rollouts) count() int {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.open)
}

// rollout is a run that the service has been asked for. While it is open, one goroutine drives it and
// copies its episodes into the service's tables, and any number of requests wait for its record to
// change. Its store's parts hold its errors too, so their order is the stream's, and the first
// verdict that an episode gets is its last.
//
// Its state goes from running, perhaps through cancelling, to one of the three that are final.
// Each change of state is stored before it is shown, so a restart finds what clients were told.
type rollout struct {
	store *store.Store
	// cancelled ends when cancel is called.
	cancelled context.Context
	cancel    func()
	// copied is how far its episodes are in the service's own tables. Only its follower uses it.
	copied store.Cursor

	mu      sync.Mutex
	record  rolloutRecord
	changed chan struct{}
}

// state returns the record, and a channel that is closed when that is out of date.
func (r *rollout) state() (rolloutRecord, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record, r.changed
}

// change keeps what edit makes of the record, unless it fails.
func (r *rollout) change(edit func(*rolloutRecord) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.record
	if err := edit(&record); err != nil {
		return err
	}
	close(r.changed)
	r.record, r.changed = record, make(chan struct{})
	return nil
}

func (s *Service) rolloutLocation(id string) string {
	return blob.Join(s.Store.Location(), rolloutPrefix+id)
}

func (s *Service) newRollout(ctx context.Context, record rolloutRecord) (*rollout, error) {
	records, err := store.Open(ctx, s.rolloutLocation(record.ID))
	cancelled, cancel := context.WithCancel(context.Background())
	return &rollout{store: records, record: record, cancelled: cancelled, cancel: cancel, changed: make(chan struct{})}, err
}

func (s *Service) saveRollout(ctx context.Context, record rolloutRecord) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.blobs.Put(ctx, rolloutPrefix+record.ID+rolloutFile, data)
}

// loadRollout returns fs.ErrNotExist if there is none of that id.
func (s *Service) loadRollout(ctx context.Context, id string) (*rollout, error) {
	s.rollouts.mu.Lock()
	r := s.rollouts.open[id]
	s.rollouts.mu.Unlock()
	if r != nil {
		return r, nil
	}
	if !rolloutID.MatchString(id) {
		return nil, fs.ErrNotExist
	}
	key := rolloutPrefix + id + rolloutFile
	data, err := s.blobs.ReadFile(ctx, key)
	if err != nil {
		return nil, err
	}
	var record rolloutRecord
	if err := json.Unmarshal(data, &record); record.FormatVersion > rolloutVersion {
		return nil, fmt.Errorf("%s has format version %d, and this reprise reads up to %d: upgrade it", key, record.FormatVersion, rolloutVersion)
	} else if err != nil || record.ID != id {
		return nil, fmt.Errorf("%s is damaged", key)
	}
	if err := s.migrateRollout(ctx, &record); err != nil {
		return nil, fmt.Errorf("%s: %v", key, err) // Not %w: the rollout does exist.
	}
	return s.newRollout(ctx, record)
}

// migrateRollout gives a record of version 1 its group size, from the rollout's run.json.
func (s *Service) migrateRollout(ctx context.Context, record *rolloutRecord) error {
	if record.FormatVersion == rolloutVersion {
		return nil
	}
	blobs, err := blob.Open(ctx, s.rolloutLocation(record.ID))
	if err != nil {
		return err
	}
	manifest, err := plan.ReadManifest(ctx, blobs)
	record.FormatVersion, record.GroupSize = rolloutVersion, max(manifest.Attempts, 1)
	return err
}

// findRollout is loadRollout with errors for a client.
func (s *Service) findRollout(ctx context.Context, id string) (*rollout, error) {
	r, err := s.loadRollout(ctx, id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, notFound("there is no rollout %.100q", id)
	} else if err != nil {
		return nil, s.rolloutFault(ctx, err)
	}
	return r, nil
}

// rolloutFault is fault for a request about a rollout, which a client may safely repeat once the store is back.
func (s *Service) rolloutFault(ctx context.Context, err error) error {
	problem := s.fault(ctx, err)
	if blob.Temporary(err) {
		return unavailable(errors.New(problem.Error()))
	}
	return problem
}

// resumeRollouts follows the rollouts that have not ended, once the tally knows what it has of them.
func (s *Service) resumeRollouts(ctx context.Context) error {
	entries, err := s.blobs.List(ctx, pendingPrefix)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		s.tally.watch(strings.TrimPrefix(entry.Key, pendingPrefix))
	}
	if err := s.tally.load(ctx, s.Store); err != nil {
		return err
	}
	for _, entry := range entries {
		r, err := s.loadRollout(ctx, strings.TrimPrefix(entry.Key, pendingPrefix))
		switch {
		case errors.Is(err, fs.ErrNotExist) || err == nil && r.record.ended():
			err = s.blobs.Delete(ctx, entry.Key)
		case err == nil:
			s.Log.Info("resuming rollout " + r.record.ID)
			_, err = s.follow(ctx, r.record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// follow drives a rollout in the background, until it ends or the service stops.
func (s *Service) follow(ctx context.Context, record rolloutRecord) (*rollout, error) {
	r, err := s.newRollout(ctx, record)
	if err != nil {
		return nil, err
	}
	if record.State == stateCancelling {
		r.cancel()
	}
	if !s.inFlight.TryRLock() {
		return nil, unavailable(errStopping)
	}
	s.rollouts.mu.Lock()
	defer s.rollouts.mu.Unlock()
	s.rollouts.open[record.ID] = r
	s.tally.watch(record.ID)
	go func() {
		defer s.inFlight.RUnlock()
		defer s.tally.forget(record.ID)
		_ = CatchPanic(s.Log, func() error { s.drive(s.serving, r); return nil }) // It logs the panic.
	}()
	return r, nil
}

// drive has a rollout run, collects its episodes as they are committed, and records how it ended.
func (s *Service) drive(ctx context.Context, r *rollout) {
	driven := make(chan error, 1)
	go func() {
		waits := blob.Retrier{OnFault: func(err error, _ time.Duration) bool {
			s.Log.Warn("a rollout waits for the store", "error", err)
			return true
		}}
		driven <- CatchPanic(s.Log, func() error {
			return waits.Do(ctx, func() error { return s.Runs.Drive(ctx, r.cancelled, r.store.Location()) })
		})
	}()
	var outcome error
	for running := true; running; {
		select {
		case outcome = <-driven:
			running = false
		case <-time.After(collectInterval):
			if err := s.collect(ctx, r, r.store.Flush); err != nil {
				s.Log.Debug("collecting a rollout's episodes; will try again", "error", err)
			}
		}
	}
	if ctx.Err() != nil {
		return // The service's next start goes on with it.
	}
	warn := func(err error, _ time.Duration) {
		s.Log.Warn("a rollout's end cannot be recorded; will try again", "error", err)
	}
	_, _ = backoff.Retry(ctx, func() (any, error) { return nil, s.endRollout(ctx, r, outcome) },
		backoff.WithBackOff(backoff.NewConstantBackOff(retryInterval)), backoff.WithMaxElapsedTime(0), backoff.WithNotify(warn))
}

// collect flushes a rollout, which gives its new episodes their lasting order, and copies them to
// the service's tables.
func (s *Service) collect(ctx context.Context, r *rollout, flush func(context.Context) (store.Counts, error)) error {
	counts, err := flush(ctx)
	if err != nil {
		return err
	}
	now, _ := r.state()
	if counts.Total() == now.Done && counts.Error == now.Errors {
		return nil
	}
	var fresh []episodes.Record
	for item, err := range r.store.Records(ctx, r.copied) {
		if err != nil {
			return err
		}
		if fresh = append(fresh, now.label(item.Record)); item.Next.Row == 0 { // A part's last row.
			if err := s.adopt(ctx, r, fresh); err != nil {
				return err
			}
			for i := range fresh {
				s.Metrics.Episode(&fresh[i])
			}
			fresh, r.copied = nil, item.Next
		}
	}
	return r.change(func(record *rolloutRecord) error {
		record.Done, record.Errors = counts.Total(), counts.Error
		return nil
	})
}

// adopt adds some of a rollout's episodes to the service's own run, after the files that they name.
func (s *Service) adopt(ctx context.Context, r *rollout, records []episodes.Record) error {
	if err := s.Store.CopyArtifacts(ctx, r.store, records); err != nil {
		return err
	}
	return s.recorder.commit(ctx, records)
}

// endRollout collects the last episodes, and records how the rollout ended. A worker of an earlier
// release sets its errors aside, for a restart to try again, so those become final only here.
func (s *Service) endRollout(ctx context.Context, r *rollout, outcome error) error {
	if err := s.collect(ctx, r, r.store.Finish); err != nil {
		return err
	}
	errored, err := r.store.Errors(ctx)
	now, _ := r.state()
	for i := range errored {
		errored[i] = now.label(errored[i])
		s.Metrics.Episode(&errored[i])
	}
	if err := errors.Join(err, s.adopt(ctx, r, errored)); err != nil {
		return err
	}
	err = r.change(func(record *rolloutRecord) error {
		switch {
		case record.Done >= record.Episodes:
			record.State = stateFinished
		case record.State == stateCancelling || outcome == nil:
			record.State = stateCancelled
		default:
			record.State, record.Error = stateFailed, s.Catalog.redactor.String(outcome.Error())
		}
		if err := s.saveRollout(ctx, *record); err != nil {
			return err
		}
		s.rollouts.mu.Lock()
		defer s.rollouts.mu.Unlock()
		delete(s.rollouts.open, record.ID)
		return nil
	})
	if err == nil {
		_ = s.blobs.Delete(ctx, pendingPrefix+now.ID) // Otherwise the next start removes it.
	}
	return err
}

// label gives an episode the version that the trainer named, if it did.
func (r *RolloutStatus) label(record episodes.Record) episodes.Record {
	if r.PolicyVersion != "" {
		record.Episode.PolicyVersion = r.PolicyVersion
		for i := range record.Steps {
			record.Steps[i].PolicyVersion = r.PolicyVersion
		}
	}
	return record
}
