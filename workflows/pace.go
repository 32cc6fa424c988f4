package workflows

import (
	"context"
	"time"

	"go.temporal.io/sdk/worker"
)

const (
	// A worker waits pacePerActivity for each one that it runs before it asks for a workflow task, up to slowestPace.
	pacePerActivity = time.Millisecond
	slowestPace     = 250 * time.Millisecond
	// controlSlots is the SDK's default for each kind of task.
	controlSlots = 1000
)

// pacer spaces out the workflow tasks of a worker that runs many batches. Each batch that ends wakes its shard,
// at a cost that grows with the shard's other batches. Those that end during the wait share one task.
type pacer struct {
	worker.SlotSupplier
	activities func() int64
}

func (p pacer) ReserveSlot(ctx context.Context, info worker.SlotReservationInfo) (*worker.SlotPermit, error) {
	select {
	case <-time.After(min(time.Duration(p.activities())*pacePerActivity, slowestPace)):
		return p.SlotSupplier.ReserveSlot(ctx, info)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// controlTuner returns the slots of the poller for workflows and for work on tables.
func (w *Worker) controlTuner() (worker.WorkerTuner, error) {
	fixed, err := worker.NewFixedSizeTuner(worker.FixedSizeTunerOptions{
		NumWorkflowSlots: controlSlots, NumActivitySlots: controlSlots, NumLocalActivitySlots: controlSlots, NumNexusSlots: controlSlots,
	})
	if err != nil {
		return nil, err
	}
	return worker.NewCompositeTuner(worker.CompositeTunerOptions{
		WorkflowSlotSupplier: pacer{fixed.GetWorkflowTaskSlotSupplier(), w.activities.Load},
		ActivitySlotSupplier: fixed.GetActivityTaskSlotSupplier(), LocalActivitySlotSupplier: fixed.GetLocalActivitySlotSupplier(),
		NexusSlotSupplier: fixed.GetNexusSlotSupplier(), SessionActivitySlotSupplier: fixed.GetSessionActivitySlotSupplier(),
	})
}
