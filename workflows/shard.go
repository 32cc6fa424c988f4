package workflows

import (
	"errors"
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

// offerTime is how long a batch waits for a worker that holds its snapshot to take it, and then to start it.
const offerTime = 3 * time.Second

type shardInput struct {
	Ref     launchRef `json:"ref"`
	Batches []span    `json:"batches"`
}

type batchInput struct {
	Ref launchRef `json:"ref"`
	span
	// Offered says that the batch has been offered to a holder of its snapshot, and is not to be again.
	Offered bool `json:"offered,omitempty"`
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
	// Holder is the queue of a worker that is better placed for the batch.
	Holder  string   `json:"holder,omitempty"`
	Refusal *refusal `json:"refusal,omitempty"`
}

// refusal says why a worker cannot serve a run.
type refusal struct {
	Worker string `json:"worker"`
	Reason string `json:"reason"`
	// Workers counts those of the fleet, more lately than the run's survey has.
	Workers int `json:"workers,omitempty"`
}

// report tells the run what a shard has done since its last one.
type report struct {
	Batches  int       `json:"batches"`
	Left     []span    `json:"left,omitempty"`
	Refusals []refusal `json:"refusals,omitempty"`
	effort
}

// shard queues its batches at once. It reports whenever half of those left have ended, so that a
// few slow episodes do not hold back the next shard.
func shard(ctx workflow.Context, in shardInput) (report, error) {
	work, stop := workflow.WithCancel(ctx)
	var news report
	var failure error
	selector := workflow.NewSelector(ctx)
	left := len(in.Batches)
	var start func(batch batchInput, holder string)
	start = func(batch batchInput, holder string) {
		selector.AddFuture(startBatch(work, batch, holder), func(f workflow.Future) {
			var result batchResult
			err := f.Get(ctx, &result)
			if untaken := holder != "" && result.Done == 0 && !stopsRun(err); work.Err() == nil && (untaken || result.Holder != "") {
				batch.Offered = true
				start(batch, result.Holder)
				return
			}
			if err != nil && (failure == nil || sdk.IsCanceledError(failure)) {
				failure = err
				stop()
			}
			news.add(batch.span, result)
			left--
		})
	}
	for _, batch := range in.Batches {
		start(batchInput{Ref: in.Ref, span: batch}, "")
	}
	parent := workflow.GetInfo(ctx).ParentWorkflowExecution
	for left > 0 {
		selector.Select(ctx)
		if left > 0 && work.Err() == nil && (news.Batches >= left || len(news.Left) > 0) && !selector.HasPending() {
			if err := workflow.SignalExternalWorkflow(ctx, parent.ID, parent.RunID, reportSignal, news).Get(ctx, nil); err == nil {
				news = report{}
			}
		}
	}
	return news, failure
}

func stopsRun(err error) bool {
	fault, ok := errors.AsType[*sdk.ApplicationError](err)
	return ok && fault.NonRetryable()
}

func (r *report) add(batch span, result batchResult) {
	r.Batches++
	r.Episodes += result.Episodes
	r.Busy += result.Busy
	if result.Refusal != nil {
		r.Refusals = append(r.Refusals, *result.Refusal)
	}
	if result.Done < batch.Count {
		r.Left = append(r.Left, span{batch.Single, batch.From + result.Done, batch.Count - result.Done})
	}
}

// startBatch queues a batch for any worker, or offers it once to a holder.
func startBatch(ctx workflow.Context, batch batchInput, holder string) workflow.Future {
	options := workflow.ActivityOptions{
		TaskQueue:           episodeQueue(batch.Ref.Backend, batch.Single),
		StartToCloseTimeout: maxBatchTime,
		HeartbeatTimeout:    batchedHeartbeatTimeout,
		WaitForCancellation: true,
		RetryPolicy:         retries(),
		// A server that has fairness enabled then takes the runs in turn, whatever each has queued.
		Priority: sdk.Priority{FairnessKey: batch.Ref.RunID},
	}
	if holder != "" {
		options.TaskQueue, options.ScheduleToStartTimeout, options.RetryPolicy.MaximumAttempts = holder, offerTime, 1
	}
	if batch.Single {
		options.HeartbeatTimeout = singleHeartbeatTimeout
	}
	return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), batchActivity, batch)
}

// A backend has three queues, so that a worker full of episodes still drives workflows and flushes,
// and one full of episodes that wait for a model still has scripted ones for its CPUs.
func controlQueue(backend string) string { return "reprise-" + backend }

func episodeQueue(backend string, single bool) string {
	if single {
		return controlQueue(backend) + "-single"
	}
	return controlQueue(backend) + "-episodes"
}
