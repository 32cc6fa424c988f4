package workflows

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.temporal.io/sdk/activity"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/plan"
)

const (
	// A batch that has waited maxWait for its first slot, or has been starting episodes for
	// maxDispatch, hands the rest back: another worker may be idle.
	maxWait     = 30 * time.Second
	maxDispatch = 2 * batchTime
	// So does one whose finished episodes hold maxBatchText bytes, all of which it keeps in memory until it commits.
	maxBatchText = 4 << 20
)

// batchRun is one attempt at a batch: it starts the episodes in order as the Capacity admits them,
// waits for them, and commits those that finished. The rest are handed back to the run. In a
// streamed run it commits episodes as they finish, and one that has started any starts all, since what
// it hands back waits for its slowest episode.
type batchRun struct {
	batchInput
	worker  *Worker
	session *session
	gate    *gate
	// indexes are the numbers of its episodes in the plan.
	indexes []int
	// started is when the first one did.
	started time.Time
	running sync.WaitGroup
	// abort ends the batch's episodes.
	abort context.CancelCauseFunc
	// committed says which of the records are in the store. One commit at a time uses it.
	committed []bool
	// text adds up the textSize of the records.
	text atomic.Int64

	mu sync.Mutex
	// records has a place for each episode, which stays empty unless it finishes.
	records []episodes.Record
	busy    time.Duration
	failure error
}

// batch is the activity that runs episodes. A worker that cannot serve the run refuses the batch,
// and an error that every worker would have stops the run.
func (w *Worker) batch(ctx context.Context, in batchInput, gate *gate) (batchResult, error) {
	defer w.heartbeat(ctx)()
	s, release, err := w.session(ctx, in.Ref)
	err = w.blameWorker(err)
	if isWorkerFault(err) {
		return w.refuse(ctx, in.Ref, err), nil
	} else if err != nil {
		return batchResult{}, w.classify(ctx, in.Ref, err)
	}
	defer release()
	b := &batchRun{batchInput: in, worker: w, session: s, gate: gate}
	b.records, b.committed = make([]episodes.Record, in.Count), make([]bool, in.Count)
	result, err := b.run(ctx)
	if err != nil && ctx.Err() == nil && !isTransient(err) {
		return w.sortLastingFault(ctx, s, err)
	}
	return result, w.classify(ctx, in.Ref, s.redactor.Load().Error(err))
}

func (b *batchRun) key() string {
	kind := "batched"
	if b.Single {
		kind = "single"
	}
	return fmt.Sprintf("%d-%s-%d-%d", b.Ref.Launch, kind, b.From, b.Count)
}

func (b *batchRun) job(place int) (episodes.Job, *plan.Combination, error) {
	return b.session.plan.Job(b.Ref.RunID, b.indexes[place])
}

func (b *batchRun) run(ctx context.Context) (batchResult, error) {
	if err := b.worker.load(ctx, b.session); err != nil {
		return batchResult{}, err
	}
	if err := b.worker.checkStore(ctx, b.session); err != nil {
		return batchResult{}, err
	}
	if activity.GetInfo(ctx).Attempt > 1 || b.Offered {
		if done, err := b.session.store.Committed(ctx, b.key()); done || err != nil {
			return batchResult{Done: b.Count}, err
		}
	}
	pending := b.session.launch.Batched
	if b.Single {
		pending = b.session.launch.Single
	}
	b.indexes = pending.Slice(b.From, b.Count)
	first, combination, err := b.job(0)
	if err != nil {
		return batchResult{}, err
	}
	if !b.Offered {
		if holder := b.worker.holder(ctx, b.session, combination.BuildKey(first.Task)); holder != "" {
			return batchResult{Holder: holder}, nil
		}
	}
	b.worker.announceBuild(ctx, b.session, combination.BuildKey(first.Task))
	return b.play(ctx, !combination.Scripted())
}

// play runs as many of the episodes as it can, and commits them.
func (b *batchRun) play(ctx context.Context, callsModel bool) (batchResult, error) {
	var work context.Context
	work, b.abort = context.WithCancelCause(ctx)
	defer b.abort(nil)
	defer context.AfterFunc(b.worker.running, func() { b.abort(nil) })()
	defer context.AfterFunc(b.session.alive, func() { b.abort(nil) })()

	stopCommits := func() {}
	if b.session.streamed && b.Count > 1 {
		stopCommits = b.commitEarly(ctx)
	}
	b.dispatch(work, callsModel)
	b.gate.add(-1)
	defer b.gate.add(1)
	b.awaitEpisodes()
	stopCommits()

	result, err := b.commit(ctx)
	return result, cmp.Or(b.failure, err, context.Cause(b.session.alive), ctx.Err())
}

// awaitEpisodes waits for those that have started, and counts a scripted batch as lagging if they are slow.
func (b *batchRun) awaitEpisodes() {
	if !b.Single {
		count := time.AfterFunc(2*maxDispatch, func() { b.worker.lagging.Add(1) })
		defer func() {
			if !count.Stop() {
				b.worker.lagging.Add(-1)
			}
		}()
	}
	b.running.Wait()
}

// dispatch starts episodes as room comes free, until it has started all or is out of time.
func (b *batchRun) dispatch(ctx context.Context, callsModel bool) {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(b.worker.taking, stop)()
	deadline := time.AfterFunc(maxWait, stop)
	defer deadline.Stop()
	info := activity.GetInfo(ctx)
	queued := time.Now().Add(info.ScheduledTime.Sub(info.StartedTime)) // Both are on the server's clock.
	offered, turn := info.TaskQueue == b.worker.queue, b.worker.scriptedTurn
	if callsModel {
		turn = b.worker.modelTurn
	}
	if offered {
		deadline.Reset(offerTime) // An offer takes no turn, but the worker that made it may be idle.
	} else {
		select {
		case turn <- struct{}{}:
			defer func() { <-turn }()
		case <-waiting.Done():
			return
		}
	}
	for place := range b.indexes {
		if waiting.Err() != nil || b.worker.taking.Err() != nil || b.session.alive.Err() != nil || b.isFull() {
			return
		}
		job, combination, err := b.job(place)
		if err != nil { // The batch that it is handed back to begins with it, and fails.
			return
		}
		need := b.session.engine.Need(job)
		grant, err := b.worker.config.Capacity.AdmitEpisode(waiting, need, callsModel)
		if err != nil {
			return
		}
		if place == 0 {
			deadline.Stop()
			if !b.session.streamed {
				deadline.Reset(maxDispatch)
			}
			b.started = time.Now()
			b.worker.config.Log.Debug("starting a batch", "run", b.Ref.Location, "batch", b.key(), "offer", offered)
			b.worker.config.Metrics.Queued(time.Since(queued))
		}
		b.running.Go(func() {
			defer grant.Release()
			job.Grant = grant
			b.episode(ctx, job, combination, place, need)
		})
	}
}

// episode runs a job, and keeps its record.
func (b *batchRun) episode(ctx context.Context, job episodes.Job, combination *plan.Combination, place int, need capacity.Need) {
	w, ctx := b.worker, b.worker.limitPulls(ctx)
	job.Row.Worker, job.Audit, job.Redactor = w.name, b.session.audit, b.session.redactor.Load()
	retrier := w.retrier(b.session, storeTimeout)
	job.Calibrations = func(name string) episodes.Log { return retryingLog{retrier, b.session.store.Calibration(name)} }
	job.PutArtifact = func(ctx context.Context, digest string, content []byte) error {
		return retrier.Do(ctx, func() error { return b.session.store.PutArtifact(ctx, digest, content) })
	}
	if b.Single {
		job.Log = retryingLog{w.retrier(b.session, logTimeout), b.session.store.Log(job.Row.EpisodeID)}
		job.Approver = b.approver(&job.Row, combination.Settings.Approval, job.Grant)
	}
	w.episodes.Add(1)
	w.announceBuild(ctx, b.session, combination.BuildKey(job.Task))
	var record episodes.Record
	inputs, err := b.session.plan.RestoreInputs(ctx, b.session.blobs, w.config.Cache)
	if err == nil {
		job.Environment, err = w.checkEnvironment(ctx, b.session, combination, job.Task)
	}
	started := time.Now()
	if err == nil {
		record, err = b.session.engine.Run(ctx, job)
	}
	took, errored := time.Since(started), record.Episode.Verdict == episodes.Error
	if err == nil { // After a failure, no other episode may take the room before the batch is aborted.
		job.Grant.Release()
	}
	w.episodes.Add(-1)
	hasProcesses := need.Memory > 0 || !combination.Scripted() // Only a sandbox needs memory.
	// An episode that leaves no record here is handed back.
	switch {
	case hasProcesses && w.config.Signals.spoiled():
		return
	case ctx.Err() != nil && (err != nil || errored): // The batch was cancelled under the episode, which is what caused its error.
		return
	case !inputs.Intact(): // The cache was deleted, and the task's files with it.
		return
	case err == nil && w.suspensions.spoiled(&record, started):
		w.config.Metrics.Fault(telemetry.PauseFault)
		return
	case errored && w.hostIsBroken():
		b.abort(nil)
		return
	case err == nil && w.config.OnEpisode != nil:
		w.config.OnEpisode(&record.Episode)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		b.failure = w.blameRegistry(err)
		b.abort(err)
		return
	}
	b.records[place] = record
	b.text.Add(textSize(&record))
	b.busy += took / time.Duration(w.config.Capacity.Width(need))
}
