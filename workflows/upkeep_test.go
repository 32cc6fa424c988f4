package workflows

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/testsuite"
	"go.temporal.io/sdk/worker"
	"go.temporal.io/sdk/workflow"
)

// awaitOneEpisode runs a run whose only episode takes so long, on a clock that skips. Its history is
// full once that has started. tables stands for the flushes and the finish. It returns the number of surveys.
func awaitOneEpisode(t *testing.T, length time.Duration, tables func(context.Context, launchRef) (string, error)) (surveys int) {
	var suite testsuite.WorkflowTestSuite
	suite.SetLogger(quiet)
	env := suite.NewTestWorkflowEnvironment()
	env.SetTestTimeout(time.Minute)
	env.SetWorkerOptions(worker.Options{DeadlockDetectionTimeout: time.Minute})
	env.RegisterWorkflowWithOptions(run, workflow.RegisterOptions{Name: runWorkflow})
	env.RegisterWorkflowWithOptions(func(ctx workflow.Context, _ shardInput) (report, error) {
		env.SetCurrentHistoryLength(maxHistory)
		return report{Batches: 1}, workflow.Sleep(ctx, length)
	}, workflow.RegisterOptions{Name: shardWorkflow})
	for name, fn := range map[string]any{
		surveyActivity: func(launchRef) (fleetSize, error) { surveys++; return fleetSize{Workers: 1}, nil },
		flushActivity:  tables, finishActivity: tables,
	} {
		env.RegisterActivityWithOptions(fn, activity.RegisterOptions{Name: name})
	}
	env.ExecuteWorkflow(runWorkflow, runState{BatchSize: 1, Todo: []span{{Single: true, Count: 1}}})
	if err := env.GetWorkflowError(); err != nil {
		t.Fatal(err)
	}
	return surveys
}

func TestAFullHistoryHasRoomToWaitForAMonth(t *testing.T) {
	t.Parallel()
	flushes := 0
	surveys := awaitOneEpisode(t, maxBatchTime, func(context.Context, launchRef) (string, error) { flushes++; return "", nil })
	// With their workflow tasks, a timer is five events and an activity six.
	if events := surveys*11 + flushes*6; flushes < 100 || events > 5000 {
		t.Errorf("%d surveys and %d flushes make %d events", surveys, flushes, events)
	}
}

func TestFlushesStayWithOneWorkerUntilItFails(t *testing.T) {
	t.Parallel()
	var queues []string
	awaitOneEpisode(t, 14*time.Second, func(ctx context.Context, _ launchRef) (string, error) {
		queue := activity.GetInfo(ctx).TaskQueue
		if queue != "first" && queue != "second" {
			queue = "any"
		}
		switch queues = append(queues, queue); {
		case len(queues) < 3:
			return "first", nil
		case queue == "first":
			return "", errors.New("its credentials have expired")
		}
		return "second", nil
	})
	if want := []string{"any", "first", "first", "any", "second", "second"}; !slices.Equal(queues, want) {
		t.Errorf("the queues were %v", queues)
	}
}
