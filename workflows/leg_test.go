package workflows

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/converter"
	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// straggle runs 400 single episodes in a run whose history has so many events once it has a shard. The first
// ends only when all others have, or the run stops. fault may fail an episode.
func straggle(t *testing.T, events int, fault func(episode int) error) (done map[int]int, err error) {
	const count = 400
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(quiet)
	env := suite.NewTestWorkflowEnvironment()
	env.SetTestTimeout(time.Minute)
	env.SetWorkerOptions(worker.Options{DeadlockDetectionTimeout: time.Minute})
	registerWorkflows(env)
	env.SetOnChildWorkflowStartedListener(func(*workflow.Info, workflow.Context, converter.EncodedValues) {
		env.SetCurrentHistoryLength(events)
	})
	var mu sync.Mutex
	var finishes atomic.Int32
	done, others := map[int]int{}, make(chan struct{})
	batch := func(_ context.Context, in batchInput) (batchResult, error) {
		if in.From == 0 {
			select {
			case <-others:
			case <-t.Context().Done():
			}
		}
		mu.Lock()
		defer mu.Unlock()
		err := fault(in.From)
		if done[in.From]++; len(done) == count-1 && done[0] == 0 || err != nil {
			close(others)
		}
		return batchResult{Done: 1}, err
	}
	for name, fn := range map[string]any{
		batchActivity:  batch,
		surveyActivity: func(launchRef) (fleetSize, error) { return fleetSize{Workers: 1, Batched: 3, Single: 32}, nil },
		flushActivity:  func(launchRef) error { return nil },
		finishActivity: func(launchRef) error { finishes.Add(1); return nil },
	} {
		env.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
	env.ExecuteWorkflow(runWorkflow, runState{BatchSize: 1, Todo: []span{{Single: true, Count: count}}})
	if finishes.Load() != 1 {
		t.Errorf("the tables were finished %d times", finishes.Load())
	}
	return done, env.GetWorkflowError()
}

func TestAFullHistoryDoesNotWaitForAStraggler(t *testing.T) {
	t.Parallel()
	for _, events := range []int{maxHistory, maxHistoryWithLegs} {
		done, err := straggle(t, events, func(int) error { return nil })
		if err != nil || len(done) != 400 {
			t.Fatalf("at %d events, %d episodes ran: %v", events, len(done), err)
		}
		for episode, times := range done {
			if times != 1 {
				t.Errorf("at %d events, episode %d ran %d times", events, episode, times)
			}
		}
	}
}

func TestAFaultInALegStopsTheRun(t *testing.T) {
	t.Parallel()
	_, err := straggle(t, maxHistory, func(episode int) error {
		if episode == 200 {
			return sdk.NewNonRetryableApplicationError("wrong key", "", nil)
		}
		return nil
	})
	if err == nil || errors.Is(outcome(err), ErrCancelled) || outcome(err).Error() != "wrong key" {
		t.Errorf("the run ended with %v", err)
	}
}
