// Package workflows drives runs through Temporal: a workflow for the run, a child for each shard,
// and an activity for each batch of episodes. Histories hold only references and counts; what has
// been done is in the run's store.
package workflows

import (
	"fmt"
	"maps"
	"slices"
	"time"

	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"

	"github.com/reprise/reprise/episodes/telemetry"
)

// These names, and the JSON of the types in this file and in shard.go, are in the histories of runs in
// flight. So is the order of a workflow's calls: change it only behind workflow.GetVersion.
const (
	runWorkflow    = "reprise.Run"
	shardWorkflow  = "reprise.Shard"
	batchActivity  = "reprise.Batch"
	flushActivity  = "reprise.Flush"
	finishActivity = "reprise.Finish"
	surveyActivity = "reprise.Survey"
	reportSignal   = "report"
)

const (
	// batchTime is the work that a batch should give one worker.
	batchTime    = 2 * time.Second
	maxBatchSize = 1000
	// maxShardSize is in batches, and maxShards counts those under way. Both are far below Temporal's limits.
	maxShardSize = 200
	maxShards    = 500
	// maxHistory is the number of events after which a workflow starts no more shards.
	maxHistory = 8000

	// refusalAge is how long a worker that has refused the run is taken to be there, and no fitter.
	refusalAge = 30 * time.Second
)

// launchRef names a launch in a run's store.
type launchRef struct {
	Location string `json:"location"`
	RunID    string `json:"run_id"`
	Launch   int    `json:"launch"`
	Backend  string `json:"backend"`
}

func (r launchRef) trace() telemetry.Launch {
	return telemetry.Launch{RunID: r.RunID, Number: r.Launch}
}

// span is a stretch of one of a launch's two lists of pending episodes.
type span struct {
	Single bool `json:"single,omitempty"`
	From   int  `json:"from"`
	Count  int  `json:"count"`
}

// fleetSize sums up the workers that serve a backend.
type fleetSize struct {
	Workers int `json:"workers"`
	Batched int `json:"batched"`
	Single  int `json:"single"`
	// Lagging estimates, from one worker, how many scripted batches only wait for slow episodes.
	Lagging int `json:"lagging,omitempty"`
}

// runState is the input of a run's workflow, and what it hands on when it continues as new.
type runState struct {
	Ref       launchRef `json:"ref"`
	Todo      []span    `json:"todo"`
	BatchSize int       `json:"batch_size"`
	// Shards counts those started so far.
	Shards    int       `json:"shards,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`
	// Flusher is the queue of the worker that flushed last.
	Flusher string `json:"flusher,omitempty"`
	// Relay marks a leg that starts legs of its own.
	Relay bool `json:"relay,omitempty"`
}

// scheduler keeps enough batches queued that no worker waits.
type scheduler struct {
	runState
	fleet fleetSize
	// shardPrefix and a number make the workflow id of a child.
	shardPrefix string
	// isLeg is set in a leg, and hasLegs in a run that has started one. beforeLegs is set in a history
	// that was filled by a release without legs.
	isLeg, hasLegs, beforeLegs bool
	// batches and shards count those that have not reported their end.
	batches, shards int
	// recent is a decaying sum of reports.
	recent effort
	// refused holds when each worker last refused a batch.
	refused map[string]time.Time
	failure error
}

func newScheduler(state runState) *scheduler {
	prefix := fmt.Sprintf("%s/%d", workflowID(state.Ref.RunID), state.Ref.Launch)
	return &scheduler{runState: state, shardPrefix: prefix, refused: map[string]time.Time{}}
}

// run is the workflow of one launch. It starts shards until every episode is committed, a fault
// stops it or it is cancelled, and in each case has the tables finished.
func run(ctx workflow.Context, state runState) error {
	if state.StartedAt.IsZero() {
		state.StartedAt = workflow.Now(ctx)
	}
	s := newScheduler(state)
	s.drive(ctx)
	if s.failure == nil && ctx.Err() == nil && len(s.Todo) > 0 {
		return workflow.NewContinueAsNewError(ctx, runWorkflow, s.runState)
	}
	last, _ := workflow.NewDisconnectedContext(ctx)
	finished := s.changeTables(last, finishActivity)
	switch {
	case s.failure != nil:
		return s.failure
	case finished != nil:
		return finished
	}
	return ctx.Err()
}

// drive schedules what it can, and returns when every child has ended.
func (s *scheduler) drive(ctx workflow.Context) {
	work, stop := workflow.WithCancel(ctx)
	s.survey(work)
	workflow.Go(work, s.flushAndSurvey)
	reports := workflow.GetSignalChannel(ctx, reportSignal)
	workflow.Go(ctx, func(ctx workflow.Context) {
		for {
			var r report
			reports.Receive(ctx, &r)
			s.applyReport(ctx, r)
		}
	})
	s.schedule(work)
	stop()

	// Cancelled shards are waited for, so that what their batches finished is in the tables.
	last, _ := workflow.NewDisconnectedContext(ctx)
	_ = workflow.Await(last, func() bool { return s.shards == 0 })
}

// schedule starts shards until the work is done, fails or is cancelled, or the history is long and no shard is left.
func (s *scheduler) schedule(ctx workflow.Context) {
	wanted := func() bool { return s.needsBatches() && workflow.GetInfo(ctx).GetCurrentHistoryLength() < maxHistory }
	for {
		err := workflow.Await(ctx, func() bool { return s.failure != nil || wanted() || s.overflows(ctx) || s.batches+s.shards == 0 })
		switch {
		case err != nil || ctx.Err() != nil || s.failure != nil:
			return
		case wanted():
			batches := s.nextBatches()
			s.batches += len(batches)
			s.startChild(ctx, shardWorkflow, shardInput{s.Ref, batches})
		case s.overflows(ctx):
			s.passOn(ctx)
		default:
			return
		}
	}
}

// needsBatches reports whether workers may run out of work while there are episodes to give them.
func (s *scheduler) needsBatches() bool {
	return len(s.Todo) > 0 && s.batches < s.backlog() && s.shards < maxShards
}

// backlog is how many batches to have out. It is twice what the workers can hold, since a shard
// reports only when half of its batches have ended.
func (s *scheduler) backlog() int {
	running := s.fleet.Batched/s.BatchSize + s.fleet.Lagging
	if s.Todo[0].Single {
		running = s.fleet.Single
	}
	return 2 * (running + gateWidth*max(1, s.fleet.Workers))
}

// nextBatches takes the next shard's batches off the list.
func (s *scheduler) nextBatches() []span {
	want := s.backlog()
	if s.Todo[0].Single {
		want = max(want, 64)
	}
	var batches []span
	for len(s.Todo) > 0 && len(batches) < min(want, maxShardSize) {
		next := &s.Todo[0]
		size := s.BatchSize
		if next.Single {
			size = 1
		} else if s.fleet.Workers > 1 {
			// Smaller batches towards the end let the workers finish together.
			size = min(size, max(size/8, next.Count/(2*s.fleet.Workers), 1))
		}
		size = min(size, next.Count)
		batches = append(batches, span{next.Single, next.From, size})
		next.From, next.Count = next.From+size, next.Count-size
		if next.Count == 0 {
			s.Todo = s.Todo[1:]
		}
	}
	return batches
}

// startChild starts a shard or a leg, and applies its last report when it ends.
func (s *scheduler) startChild(ctx workflow.Context, name string, input any) {
	s.Shards++
	s.shards++
	child := workflow.ExecuteChildWorkflow(workflow.WithChildOptions(ctx, workflow.ChildWorkflowOptions{
		WorkflowID:          fmt.Sprintf("%s/%d", s.shardPrefix, s.Shards),
		WaitForCancellation: true,
	}), name, input)
	workflow.Go(ctx, func(inner workflow.Context) {
		var r report
		s.noteFailure(ctx, child.Get(inner, &r))
		s.applyReport(ctx, r)
		s.shards--
	})
}

// noteFailure keeps the first failure that is not the effect of stopping.
func (s *scheduler) noteFailure(ctx workflow.Context, err error) {
	if err != nil && s.failure == nil && ctx.Err() == nil {
		s.failure = err
	}
}

// applyReport puts the episodes that a shard has handed back on the list, and fits the size of
// batches to how long episodes have lately taken.
func (s *scheduler) applyReport(ctx workflow.Context, r report) {
	for _, refusal := range r.Refusals {
		s.countRefusal(ctx, refusal)
	}
	s.batches -= r.Batches
	s.Todo = slices.Concat(r.Left, s.Todo)
	if r.Episodes > 0 {
		s.recent = effort{s.recent.Episodes*3/4 + r.Episodes, s.recent.Busy*3/4 + r.Busy}
		each := max(s.recent.Busy/time.Duration(s.recent.Episodes), 1)
		s.BatchSize = int(min(max(batchTime/each, 1), maxBatchSize))
	}
}

// countRefusal stops the run once every worker has refused it.
func (s *scheduler) countRefusal(ctx workflow.Context, r refusal) {
	now := workflow.Now(ctx)
	s.refused[r.Worker] = now
	maps.DeleteFunc(s.refused, func(_ string, at time.Time) bool { return now.Sub(at) > refusalAge })
	if len(s.refused) >= max(s.fleet.Workers, r.Workers) {
		s.noteFailure(ctx, sdk.NewNonRetryableApplicationError(fmt.Sprintf("no worker can serve the run; %s says: %s", r.Worker, r.Reason), "", nil))
	}
}

// retries go on for good. An activity marks the faults that will not pass.
func retries() *sdk.RetryPolicy {
	return &sdk.RetryPolicy{InitialInterval: 500 * time.Millisecond, MaximumInterval: 10 * time.Second}
}
