package workflows

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	"go.temporal.io/sdk/log"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

var quiet = log.NewStructuredLogger(slog.New(slog.DiscardHandler))

// rehearsal runs the workflows against activities that only count, so that a run can have any size or pace.
type rehearsal struct {
	// batch says how many of a batch's episodes get done.
	batch func(span) (int, error)
	// cost is what each episode claims to take.
	cost time.Duration
	// divert, if set, may answer for a batch in place of a worker that would run it.
	divert func(in batchInput, queue string) (*batchResult, error)
	// events is the length that the run's history seems to have.
	events int

	mu                sync.Mutex
	done              map[span]int
	largest, finishes int
}

func (r *rehearsal) play(state runState) error {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(quiet)
	env := suite.NewTestWorkflowEnvironment()
	env.SetTestTimeout(time.Minute)
	env.SetWorkerOptions(worker.Options{DeadlockDetectionTimeout: time.Minute})
	registerWorkflows(env)
	env.SetCurrentHistoryLength(r.events)
	for name, fn := range map[string]any{
		batchActivity:  r.runBatch,
		surveyActivity: func(launchRef) (fleetSize, error) { return fleetSize{Workers: 3, Batched: 9, Single: 96}, nil },
		flushActivity:  func(launchRef) error { return nil },
		finishActivity: func(launchRef) error { r.finishes++; return nil },
	} {
		env.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
	env.ExecuteWorkflow(runWorkflow, state)
	return env.GetWorkflowError()
}

func (r *rehearsal) runBatch(ctx context.Context, in batchInput) (batchResult, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.divert != nil {
		if result, err := r.divert(in, activity.GetInfo(ctx).TaskQueue); result != nil {
			return *result, err
		}
	}
	done, err := r.batch(in.span)
	for i := range done {
		r.done[span{in.Single, in.From + i, 1}]++
	}
	r.largest = max(r.largest, in.Count)
	return batchResult{Done: done, effort: effort{done, time.Duration(done) * r.cost}}, err
}

func (r *rehearsal) checkOnce(t *testing.T, want int) {
	t.Helper()
	for episode, times := range r.done {
		if times != 1 {
			t.Fatalf("%+v ran %d times", episode, times)
		}
	}
	if len(r.done) != want || r.finishes != 1 {
		t.Errorf("%d episodes and %d finishes, want %d and 1", len(r.done), r.finishes, want)
	}
}

func whole(s span) (int, error) { return s.Count, nil }

func TestBatchesGrowToAFewSecondsAndCoverEveryEpisode(t *testing.T) {
	r := &rehearsal{batch: whole, cost: 4 * time.Millisecond, done: map[span]int{}}
	if err := r.play(runState{BatchSize: 8, Todo: []span{{Count: 20_000}, {Single: true, Count: 300}}}); err != nil {
		t.Fatal(err)
	}
	r.checkOnce(t, 20_300)
	if r.largest < 450 || r.largest > 500 {
		t.Errorf("the largest batch has %d episodes of 4 ms", r.largest)
	}
}

func TestWhatABatchHandsBackIsQueuedAgain(t *testing.T) {
	r := &rehearsal{batch: func(s span) (int, error) { return min(s.Count, 3), nil }, cost: time.Second, done: map[span]int{}}
	if err := r.play(runState{BatchSize: 50, Todo: []span{{Count: 400}}}); err != nil {
		t.Fatal(err)
	}
	r.checkOnce(t, 400)
}

func TestAFullHistoryWithNoShardContinuesAsNew(t *testing.T) {
	r := &rehearsal{batch: whole, cost: time.Second, events: maxHistory, done: map[span]int{}}
	next, ok := errors.AsType[*workflow.ContinueAsNewError](r.play(runState{BatchSize: 2, Todo: []span{{Count: 300}}}))
	if !ok {
		t.Fatal("the run did not continue as new")
	}
	var state runState
	r.events = 0
	if err := converter.GetDefaultDataConverter().FromPayloads(next.Input, &state); err != nil {
		t.Fatal(err)
	}
	if err := r.play(state); err != nil {
		t.Fatal(err)
	}
	r.checkOnce(t, 300)
}

func TestSlowScriptedBatchesDoNotKeepOthersFromTheQueue(t *testing.T) {
	s := newScheduler(runState{BatchSize: maxBatchSize, Todo: []span{{Count: 1 << 20}}})
	s.fleet, s.batches = fleetSize{Workers: 1, Batched: 17}, 4
	if s.needsBatches() {
		t.Error("four batches are not enough for one worker")
	}
	if s.fleet.Lagging = 4; !s.needsBatches() {
		t.Error("four stragglers leave the worker idle")
	}
}

func TestAFatalBatchStopsTheRunAfterItsTablesAreWritten(t *testing.T) {
	r := &rehearsal{done: map[span]int{}, batch: func(span) (int, error) {
		return 0, sdk.NewNonRetryableApplicationError("wrong key", "", nil)
	}}
	err := r.play(runState{BatchSize: 1, Todo: []span{{Count: 100_000}}})
	if err == nil || outcome(err).Error() != "wrong key" {
		t.Fatalf("the run ended with %v", err)
	}
	r.checkOnce(t, 0)
}

func TestABatchIsOfferedOnceToAHolderAndThenToAll(t *testing.T) {
	visits := map[string]int{}
	r := &rehearsal{batch: whole, cost: time.Hour, done: map[span]int{}, divert: func(in batchInput, queue string) (*batchResult, error) {
		visits[queue]++
		switch {
		case !in.Offered:
			return &batchResult{Holder: []string{"willing", "full", "dying"}[in.From%3]}, nil
		case queue == "full":
			return &batchResult{}, nil
		case queue == "dying":
			return &batchResult{}, errors.New("lost")
		}
		return nil, nil
	}}
	if err := r.play(runState{BatchSize: 1, Todo: []span{{Count: 30}}}); err != nil {
		t.Fatal(err)
	}
	r.checkOnce(t, 30)
	if want := map[string]int{episodeQueue("", false): 50, "willing": 10, "full": 10, "dying": 10}; !maps.Equal(visits, want) {
		t.Errorf("batches went to %v", visits)
	}
}

func TestARunStopsOnlyWhenEveryWorkerRefusesIt(t *testing.T) {
	for unfit, stops := range map[int]bool{2: false, 3: true} {
		turn := 0
		r := &rehearsal{batch: whole, cost: time.Hour, done: map[span]int{}, divert: func(batchInput, string) (*batchResult, error) {
			if turn++; turn%3 < unfit {
				return &batchResult{Refusal: &refusal{Worker: fmt.Sprint(turn % 3), Reason: "no key"}}, nil
			}
			return nil, nil
		}}
		err := r.play(runState{BatchSize: 1, Todo: []span{{Count: 30}}})
		if !stops {
			r.checkOnce(t, 30)
		}
		if stops != (err != nil && strings.HasSuffix(outcome(err).Error(), "no key")) {
			t.Errorf("with %d of 3 workers unfit: %v", unfit, err)
		}
	}
}

// The histories were recorded on a real server, with "temporal workflow show --output json". A change
// that breaks one would break runs in flight: keep them, and add new ones beside them.
func TestRecordedHistoriesReplay(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.json")
	if !slices.Contains(files, "testdata/run.json") {
		t.Fatalf("histories: %v", files)
	}
	for _, file := range files {
		replayer, err := worker.NewWorkflowReplayerWithOptions(worker.WorkflowReplayerOptions{DisableDeadlockDetection: true})
		if err == nil {
			registerWorkflows(replayer)
			err = replayer.ReplayWorkflowHistoryFromJSONFile(quiet, file)
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}
