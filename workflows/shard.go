package workflows

import (
	"time"

	sdk "go.temporal.io/sdk/temporal"
	"go.temporal.io/sdk/workflow"
)

// A worker that is silent for this long has lost its batch. Single episodes are many and slow, so
// they beat less often.
const (
	batchedHeartbeatTimeout = 15 * time.Second
	singleHeartbeatTimeout  = 45 * time.Second
)

// maxBatchTime is only what Temporal insists on: episodes have budgets of their own.
const maxBatchTime = 30 * 24 * time.Hour

type shardInput struct {
	Ref     launchRef `json:"ref"`
	Batches []span    `json:"batches"`
}

type batchInput struct {
	Ref launchRef `json:"ref"`
	span
}

// effort measures scripted episodes. Busy is their time divided by their worker's concurrency.
type effort struct {
	Episodes int           `json:"episodes,omitempty"`
	Busy     time.Duration `json:"busy,omitempty"`
}

type batchResult struct {
	// Done counts the episodes, from the batch's first on, that are committed. The rest are handed back.
	Done int `json:"done"`
	effort
}

// report tells the run what a shard has done since its last one.
type report struct {
	Batches int    `json:"batches"`
	Left    []span `json:"left,omitempty"`
	effort
}

// shard queues its batches at once. It reports whenever half of those left have ended, so that a
// few slow episodes do not hold back the next shard.
func shard(ctx workflow.Context, in shardInput) (report, error) {
	work, stop := workflow.WithCancel(ctx)
	var news report
	var failure error
	selector := workflow.NewSelector(ctx)
	for _, batch := range in.Batches {
		selector.AddFuture(startBatch(work, in.Ref, batch), func(f workflow.Future) {
			var result batchResult
			if err := f.Get(ctx, &result); err != nil && (failure == nil || sdk.IsCanceledError(failure)) {
				failure = err
				stop()
			}
			news.add(batch, result)
		})
	}
	parent := workflow.GetInfo(ctx).ParentWorkflowExecution
	for left := len(in.Batches) - 1; left >= 0; left-- {
		selector.Select(ctx)
		if left > 0 && work.Err() == nil && (news.Batches >= left || len(news.Left) > 0) && !selector.HasPending() {
			if err := workflow.SignalExternalWorkflow(ctx, parent.ID, parent.RunID, reportSignal, news).Get(ctx, nil); err == nil {
				news = report{}
			}
		}
	}
	return news, failure
}

func (r *report) add(batch span, result batchResult) {
	r.Batches++
	r.Episodes += result.Episodes
	r.Busy += result.Busy
	if result.Done < batch.Count {
		r.Left = append(r.Left, span{batch.Single, batch.From + result.Done, batch.Count - result.Done})
	}
}

func startBatch(ctx workflow.Context, ref launchRef, batch span) workflow.Future {
	options := workflow.ActivityOptions{
		TaskQueue:           episodeQueue(ref.Backend),
		StartToCloseTimeout: maxBatchTime,
		HeartbeatTimeout:    batchedHeartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         retries(),
	}
	if batch.Single {
		options.HeartbeatTimeout = singleHeartbeatTimeout
	}
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), batchActivity, batchInput{ref, batch})
}

// A backend has two queues, so that a worker full of episodes still drives workflows and flushes.
func controlQueue(backend string) string { return "reprise-" + backend }
func episodeQueue(backend string) string { return "reprise-" + backend + "-episodes" }
