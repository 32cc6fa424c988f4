package launch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/launch/internal/embedded"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// finishTimeout bounds the writing of the tables after a run has been stopped.
const finishTimeout = 2 * time.Minute

// runHere drives the launch with an embedded server and one worker.
func (l *launcher) runHere(ctx context.Context) error {
	if pending, err := l.prepare(ctx); err != nil || !pending {
		return err
	}
	var warming sync.WaitGroup
	defer warming.Wait()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	defer l.showPresence(ctx, fail)()
	defer l.Tracer.Run(telemetry.Launch{RunID: l.launch.RunID, Number: l.launch.Number}, l.launch.StartedAt)
	if combination := l.plan.Combinations[slices.IndexFunc(l.plan.Combinations, func(c *plan.Combination) bool { return c.Episodes > 0 })]; combination.Tasks[0].Interactive == nil {
		// All tasks of a file share one snapshot, so nothing can run without it.
		warming.Go(func() {
			if _, err := l.engine.Prepare(ctx, combination.Tasks[0], combination.EpisodeSettings(combination.Tasks[0])); err != nil {
				fail(fmt.Errorf("building the snapshot for %s: %w", combination.Dataset.Name, err))
			}
		})
	}
	l.plan = nil // The worker loads its own from the store.

	server, err := embedded.Start(l.temporalDir(), l.Log, fail)
	if err != nil {
		return err
	}
	defer server.Stop()
	if l.client, err = workflows.Dial(ctx, server.Access, l.Log); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	defer l.client.Close()
	return l.work(ctx, fail)
}

// work runs the worker until the workflow ends or ctx does.
func (l *launcher) work(ctx context.Context, fail context.CancelCauseFunc) error {
	worker, err := l.client.StartWorker(workflows.WorkerConfig{
		Engine: l.engine, Backend: l.launch.Backend, Cache: l.Backend.Cache, Concurrency: l.Concurrency, Log: l.Log,
		OnEpisode: l.tally(), OnFatal: fail, Metrics: l.Metrics, Tracer: l.Tracer,
	}.WithAudit(l.audit))
	if err != nil {
		return err
	}
	if err = l.start(ctx); err == nil {
		err = l.client.Wait(ctx, l.launch.RunID)
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	fail(nil)
	worker.Stop(ctx)
	if err == nil {
		return nil
	}
	// The server ends with this process, and may be unable to write, so the workflow is not asked to do this.
	if finishErr := l.finish(ctx); finishErr != nil {
		l.Log.Warn("some finished episodes will reach the tables only when the run is resumed", "error", finishErr)
	}
	return err
}

// tally reports the counts now, and returns the function that adds an episode to them.
func (l *launcher) tally() func(*episodes.Row) {
	var mu sync.Mutex
	counts := l.before
	l.OnProgress(counts)
	return func(e *episodes.Row) {
		mu.Lock()
		defer mu.Unlock()
		switch e.Verdict {
		case episodes.Pass:
			counts.Pass++
		case episodes.Fail:
			counts.Fail++
		default:
			if counts.Error++; counts.Error <= 3 {
				l.Log.Warn(fmt.Sprintf("task %s, attempt %d, ended in error: %.400q", e.TaskID, e.Attempt, e.Error))
			}
		}
		l.OnProgress(counts)
	}
}

// finish writes the tables of a run whose workflow will not, even if ctx has ended.
func (p *RunDir) finish(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTimeout)
	defer cancel()
	_, err := p.Store.Finish(ctx)
	return err
}
