package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// cancelGrace is how long workers get to wind a run up before it is ended without them.
const cancelGrace = 30 * time.Second

// askInterval is how often a command that follows a run asks the server about it.
const askInterval = 5 * time.Second

// follow waits for the launch to end, or for ctx to. On an outside server it shows the progress.
func (d *driver) follow(ctx context.Context) error {
	if d.Detach {
		_, _ = d.askServer(ctx, false) // This says so if there is no worker.
		return nil
	}
	if !d.outside() {
		return d.client.Wait(ctx, d.launch.RunID)
	}
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { d.watch(watching) })
	err := d.client.Wait(ctx, d.launch.RunID)
	stopWatching()
	watcher.Wait()
	counts, unread := d.Store.Progress(ctx)
	if unread == nil {
		d.progress(counts)
	}
	if err == nil && unread == nil && counts.Total() < d.launch.Episodes {
		return fmt.Errorf("the workers committed %d episodes, but the store has %d: it has lost writes", d.launch.Episodes, counts.Total())
	}
	return err
}

// windDown stops what is left of a launch that this process no longer follows, because of outcome.
func (d *driver) windDown(ctx context.Context, outcome error) {
	lastRun := !d.rollout || d.alive.Err() != nil
	switch {
	case !d.outside() && lastRun:
		d.stopWorker()
		if outcome == nil {
			return
		}
		// The server ends with this process, and may be unable to write, so the workflow is not asked to do this.
		if err := d.finish(ctx); err != nil {
			d.Log.Warn("some finished episodes will reach the tables only when the run is resumed", "error", err)
		}
	case outcome != nil && ctx.Err() != nil && !errors.Is(outcome, errServiceStopped):
		ctx := context.WithoutCancel(ctx)
		if err := d.cancelOn(ctx, d.client, &d.launch); err != nil {
			d.Log.Warn("the run may still be under way", "error", err)
		} else if d.outside() {
			d.showLastCounts(ctx)
		}
	}
}

// showLastCounts takes in what workers committed while the run was being cancelled.
func (d *driver) showLastCounts(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, cancelGrace)
	defer cancel()
	if counts, err := d.Store.Progress(ctx); err == nil {
		d.progress(counts)
	}
}

func (d *driver) sayWaiting(ctx context.Context) {
	command := fmt.Sprintf("reprise worker --temporal %s --backend %s", d.Temporal.Address, d.launch.Backend)
	if d.Temporal.Namespace != "" {
		command += " --temporal-namespace " + d.Temporal.Namespace
	}
	var others string
	if served := d.fleetBackends(ctx); len(served) > 0 {
		others = fmt.Sprintf(" (those of the fleet have only %s)", strings.Join(served, " and "))
	}
	d.Log.Info(fmt.Sprintf("waiting for a worker with the %s backend%s; start one with: %s", d.launch.Backend, others, command))
}

// watch shows the counts, the requests for approval and any lasting trouble, until ctx ends.
func (d *driver) watch(ctx context.Context) {
	shown := map[string]bool{}
	var asked time.Time
	var trouble error
	for waiting, warned := false, false; ; {
		started, pause := time.Now(), time.Second
		d.showApprovals(ctx, shown)
		counts, unread := d.Store.Progress(ctx)
		if unread == nil {
			d.progress(counts)
			// Counting reads the journal, which is long in a large run.
			pause = max(pause, min(20*time.Since(started), 15*time.Second))
		}
		if time.Since(asked) >= askInterval {
			asked = time.Now()
			waiting, trouble = d.askServer(ctx, waiting)
		}
		fault := cmp.Or(unread, trouble)
		if fault != nil && !warned && ctx.Err() == nil {
			d.Log.Warn("the run waits", "error", fault)
		}
		warned = fault != nil
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// askServer finds out whether the run has no worker, which it says when that is news, or another trouble.
func (d *driver) askServer(ctx context.Context, wasWaiting bool) (waiting bool, trouble error) {
	workers, err := d.client.Workers(ctx, d.launch.Backend)
	if err != nil {
		return wasWaiting, fmt.Errorf("no answer from Temporal at %s: %w", d.Temporal.Address, err)
	}
	if workers == 0 && !wasWaiting {
		d.sayWaiting(ctx)
	}
	return workers == 0, d.client.Trouble(ctx, d.launch.RunID)
}

// cancelOn stops a launch through its workflow, and leaves its tables written.
func (p *RunDir) cancelOn(ctx context.Context, client *workflows.Client, launch *plan.Launch) error {
	grace, cancel := context.WithTimeout(ctx, cancelGrace)
	defer cancel()
	if err := client.Cancel(grace, launch.RunID); err != nil {
		return err
	}
	if workers, err := client.Workers(grace, launch.Backend); err != nil || workers > 0 {
		if err := client.Wait(grace, launch.RunID); err == nil || errors.Is(err, workflows.ErrCancelled) {
			return nil
		}
	}
	if err := client.Terminate(ctx, launch.RunID); err != nil {
		return err
	}
	return p.finish(ctx)
}

// ifRunning calls use with a client of a server, if that is driving the run.
func ifRunning(ctx context.Context, server temporal.Server, runID string, log *slog.Logger, use func(*workflows.Client) error) error {
	client, err := workflows.Dial(ctx, server, log)
	if err != nil {
		return err
	}
	defer client.Close()
	if running, err := client.Running(ctx, runID); err != nil || !running {
		return err
	}
	return use(client)
}
