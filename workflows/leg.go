package workflows

import (
	"cmp"

	"go.temporal.io/sdk/workflow"
)

// A workflow cannot continue as new while it has children, so a run whose history is full would
// have to wait for its slowest episode before it started another. It hands the episodes that are left
// to a leg instead: a child that schedules shards as the run does, in a history of its own. To the run
// a leg is one more shard. Once the leg's history is full too, it reports what is left as handed back,
// which starts the next leg, and stays only for its own shards. Only when the run has no room even
// for more legs is one nested: a relay, which starts the later legs in its place.
const (
	legWorkflow = "reprise.Leg"
	legsChange  = "legs"
	// maxHistoryWithLegs is the number of events after which a run's next leg is a relay. A leg adds
	// a few dozen, and Temporal's limit is 51,200.
	maxHistoryWithLegs = 3 * maxHistory
)

// leg schedules a part of a run, and returns the episodes that it has neither done nor passed on.
func leg(ctx workflow.Context, state runState) (report, error) {
	s := newScheduler(state)
	s.shardPrefix, s.isLeg = workflow.GetInfo(ctx).WorkflowExecution.ID, true
	s.drive(ctx)
	// The run may have to wait long for a straggler, and its full history flushes seldom.
	if s.failure == nil && ctx.Err() == nil {
		s.failure = s.changeTables(ctx, flushActivity)
	}
	return report{Left: s.Todo}, cmp.Or(s.failure, ctx.Err())
}

// overflows reports whether workers need episodes that this history has no room for, while shards
// keep it from ending.
func (s *scheduler) overflows(ctx workflow.Context) bool {
	return s.needsBatches() && s.shards > 0 && workflow.GetInfo(ctx).GetCurrentHistoryLength() >= maxHistory && !s.beforeLegs
}

// passOn has another history schedule the episodes that are left.
func (s *scheduler) passOn(ctx workflow.Context) {
	if s.isLeg && !s.Relay {
		// Shards may hand more back while the signal is on its way.
		left, parent := s.Todo, workflow.GetInfo(ctx).ParentWorkflowExecution
		s.Todo = nil
		s.noteFailure(ctx, workflow.SignalExternalWorkflow(ctx, parent.ID, parent.RunID, reportSignal, report{Left: left}).Get(ctx, nil))
		return
	}
	s.beforeLegs = workflow.GetVersion(ctx, legsChange, workflow.DefaultVersion, 1) == workflow.DefaultVersion
	if s.beforeLegs {
		return
	}
	state := runState{Ref: s.Ref, Todo: s.Todo, BatchSize: s.BatchSize, StartedAt: s.StartedAt, Flusher: s.Flusher}
	state.Relay = workflow.GetInfo(ctx).GetCurrentHistoryLength() >= maxHistoryWithLegs
	s.Todo, s.hasLegs = nil, true
	s.startChild(ctx, legWorkflow, state)
}
