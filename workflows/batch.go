package workflows

import (
	"context"
	"crypto/rand"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/reprise/reprise/episodes"
)

const (
	// A batch that has waited maxWait for its first slot, or has been starting episodes for
	// maxDispatch, hands the rest back: another worker may be idle.
	maxWait     = 30 * time.Second
	maxDispatch = 2 * batchTime
	// commitTimeout bounds a commit, which goes on after its batch is cancelled.
	commitTimeout = time.Minute
)

// pool bounds the episodes under way. Batches take turns to fill it, so that each starts its
// episodes while the last ones of the batch before are still running.
type pool struct {
	turn, slots chan struct{}
}

func newPool(size int) *pool { return &pool{make(chan struct{}, 1), make(chan struct{}, size)} }

// batchRun is one attempt at a batch.
type batchRun struct {
	batchInput
	worker  *Worker
	session *session
	pool    *pool
	running sync.WaitGroup
	// abort ends the batch's episodes.
	abort context.CancelCauseFunc

	mu sync.Mutex
	// records has a place for each episode, which stays empty unless it finishes.
	records []episodes.Record
	busy    time.Duration
	failure error
}

func (w *Worker) batch(ctx context.Context, in batchInput) (batchResult, error) {
	defer w.beat(ctx)()
	s, release, err := w.session(ctx, in.Ref)
	if err != nil {
		return batchResult{}, w.classify(ctx, err)
	}
	defer release()
	b := &batchRun{batchInput: in, worker: w, session: s, pool: w.batched, records: make([]episodes.Record, in.Count)}
	if in.Single {
		b.pool = w.single
	}
	result, err := b.run(ctx)
	err = s.redactor.Load().Error(err)
	if err != nil && ctx.Err() == nil && !passing(err) {
		s.fail(err)
	}
	return result, w.classify(ctx, err)
}

func (b *batchRun) key() string {
	kind := "batched"
	if b.Single {
		kind = "single"
	}
	return fmt.Sprintf("%d-%s-%d-%d", b.Ref.Launch, kind, b.From, b.Count)
}

func (b *batchRun) run(ctx context.Context) (batchResult, error) {
	if activity.GetInfo(ctx).Attempt > 1 {
		if done, err := b.session.store.Committed(ctx, b.key()); done || err != nil {
			return batchResult{Done: b.Count}, err
		}
	}
	if err := b.session.load(ctx, &b.worker.config); err != nil {
		return batchResult{}, err
	}
	if b.Single {
		for index := range b.session.launch.Single.Slice(b.From, 1) {
			if _, cell := b.session.plan.Job(b.Ref.RunID, index); cell.Scripted() {
				b.pool = b.worker.batched // It is alone only because it may wait for a person.
			}
		}
	}
	var work context.Context
	work, b.abort = context.WithCancelCause(ctx)
	defer b.abort(nil)
	defer context.AfterFunc(b.worker.running, func() { b.abort(nil) })()
	defer context.AfterFunc(b.session.alive, func() { b.abort(nil) })()

	b.dispatch(work)
	b.worker.gate.add(-1)
	defer b.worker.gate.add(1)
	b.running.Wait()

	result, err := b.commit(ctx)
	for _, err := range []error{b.failure, err, context.Cause(b.session.alive), ctx.Err()} {
		if err != nil {
			return result, err
		}
	}
	return result, nil
}

// dispatch starts episodes as slots come free, until it has started all or is out of time.
func (b *batchRun) dispatch(ctx context.Context) {
	deadline := time.NewTimer(maxWait)
	defer deadline.Stop()
	acquire := func(place chan struct{}) bool {
		if ctx.Err() != nil || b.worker.taking.Err() != nil || b.session.alive.Err() != nil {
			return false
		}
		select {
		case place <- struct{}{}:
			return true
		case <-deadline.C:
		case <-ctx.Done():
		case <-b.worker.taking.Done():
		}
		return false
	}
	if !acquire(b.pool.turn) {
		return
	}
	defer func() { <-b.pool.turn }()
	pending := b.session.launch.Batched
	if b.Single {
		pending = b.session.launch.Single
	}
	for place, index := range slices.Collect(pending.Slice(b.From, b.Count)) {
		if !acquire(b.pool.slots) {
			return
		}
		if place == 0 {
			deadline.Reset(maxDispatch)
		}
		b.running.Go(func() {
			taken := &slot{b.pool, true}
			defer taken.release()
			b.episode(ctx, taken, place, index)
		})
	}
}

func (b *batchRun) episode(ctx context.Context, taken *slot, place, index int) {
	config := &b.worker.config
	job, cell := b.session.plan.Job(b.Ref.RunID, index)
	job.Row.Worker = b.worker.name
	job.Audit, job.Redactor = b.session.audit, b.session.redactor.Load()
	if b.Single {
		job.Log = b.session.store.Log(job.Row.EpisodeID)
		job.Approver = b.approver(&job.Row, cell.Settings.Approval, taken)
	}
	var record episodes.Record
	err := b.session.checkEnvironment(ctx, config.Engine, cell, job.Task)
	started := time.Now()
	if err == nil {
		record, err = runJob(ctx, config.Engine, job)
	}
	// An error that comes as the episode is cut off is the cutting's doing, and is not recorded.
	if ctx.Err() != nil && (err != nil || record.Episode.Verdict == episodes.Error) {
		return
	}
	if err == nil && config.OnEpisode != nil {
		config.OnEpisode(&record.Episode)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.failure = err
		b.abort(err)
		return
	}
	b.records[place] = record
	b.busy += time.Since(started)
}

// runJob turns a panic into a fault of its run. Otherwise one episode would be handed from worker
// to worker, and end them all.
func runJob(ctx context.Context, engine *episodes.Engine, job episodes.Job) (_ episodes.Record, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a bug in reprise, at task %s: %v\n%s", job.Task.ID, cause, debug.Stack())
		}
	}()
	return engine.Run(ctx, job)
}

// commit records the episodes that finished. Only a whole batch claims the batch's key.
func (b *batchRun) commit(ctx context.Context) (batchResult, error) {
	unfinished := func(r episodes.Record) bool { return r.Episode.EpisodeID == "" }
	key, result := b.key(), batchResult{Done: b.Count}
	if gap := slices.IndexFunc(b.records, unfinished); gap >= 0 {
		key, result.Done = key+"-"+rand.Text(), gap
	}
	finished := slices.DeleteFunc(b.records, unfinished)
	if len(finished) == 0 {
		return result, nil
	}
	if !b.Single {
		result.effort = effort{len(finished), b.busy / time.Duration(cap(b.pool.slots))}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	if err := b.session.audit.Commit(ctx); err != nil { // No result is stored without its trail.
		return result, err
	}
	return result, b.session.store.Commit(ctx, key, finished)
}
