package workflows

import (
	"time"

	"go.temporal.io/sdk/workflow"
)

const (
	minFlushInterval = 3 * time.Second
	maxFlushInterval = 5 * time.Minute
	// maxSurveyInterval bounds how long new workers go unnoticed.
	maxSurveyInterval = 30 * time.Second
	// slowdown divides the time since a history became full to give its pause. Each pause is then a
	// little longer than the last, and a month adds under 4,000 events.
	slowdown = 20
)

// flushAndSurvey flushes the journal and counts the workers, less often as the run ages. A full
// history does so ever less often, so that it can wait for an episode of any length. The leg that has
// taken over its work keeps the usual pace, and does the counting.
func (s *scheduler) flushAndSurvey(ctx workflow.Context) {
	flushed, hadRoom := workflow.Now(ctx), workflow.Now(ctx)
	for {
		now := workflow.Now(ctx)
		interval := min(max(now.Sub(s.StartedAt)/10, minFlushInterval), maxFlushInterval)
		pause := interval
		if !s.hasLegs {
			pause = min(interval, maxSurveyInterval)
		}
		if workflow.GetInfo(ctx).GetCurrentHistoryLength() < maxHistory {
			hadRoom = now
		}
		if workflow.Sleep(ctx, max(pause, now.Sub(hadRoom)/slowdown)) != nil {
			return
		}
		if !s.hasLegs {
			s.survey(ctx)
		}
		if now := workflow.Now(ctx); now.Sub(flushed) >= interval && ctx.Err() == nil {
			flushed = now
			s.noteFailure(ctx, s.changeTables(ctx, flushActivity))
		}
	}
}

func (s *scheduler) survey(ctx workflow.Context) {
	s.noteFailure(ctx, workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, controlOptions()), surveyActivity, s.Ref).Get(ctx, &s.fleet))
}

// changeTables runs a flush or the finish. It is offered once to the worker that flushed last, and
// if that one does not do it, for whatever reason, to all.
func (s *scheduler) changeTables(ctx workflow.Context, name string) error {
	execute := func(options workflow.ActivityOptions) error {
		return workflow.ExecuteActivity(workflow.WithActivityOptions(ctx, options), name, s.Ref).Get(ctx, &s.Flusher)
	}
	if s.Flusher != "" {
		offer := controlOptions()
		offer.TaskQueue, offer.ScheduleToStartTimeout, offer.RetryPolicy.MaximumAttempts = s.Flusher, offerTime, 1
		if err := execute(offer); err == nil || ctx.Err() != nil {
			return err
		}
	}
	return execute(controlOptions())
}

// controlOptions are those of an activity that runs no episode.
func controlOptions() workflow.ActivityOptions {
	return workflow.ActivityOptions{StartToCloseTimeout: time.Hour, HeartbeatTimeout: batchedHeartbeatTimeout, RetryPolicy: retries()}
}
