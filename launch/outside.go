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
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// cancelGrace is how long workers get to wind a run up before it is ended without them.
const cancelGrace = 30 * time.Second

// askInterval is how often a command that follows a run asks the server about it.
const askInterval = 5 * time.Second

func (l *launcher) runOutside(ctx context.Context) error {
	if pending, err := l.prepare(ctx); err != nil || !pending {
		return err
	}
	l.plan = nil // Each worker loads its own from the store.
	if err := l.start(ctx); err != nil {
		return err
	}
	return l.follow(ctx)
}

// follow shows the progress of a launch on an outside server until it ends, and cancels it if ctx does.
func (l *launcher) follow(ctx context.Context) error {
	if l.Detach {
		if workers, err := l.client.Workers(ctx, l.launch.Backend); err == nil && workers == 0 {
			l.sayWaiting(ctx)
		}
		return nil
	}
	watching, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { l.watch(watching) })
	err := l.client.Wait(ctx, l.launch.RunID)
	stop()
	watcher.Wait()
	if ctx.Err() != nil {
		if err := l.cancelOn(context.WithoutCancel(ctx), l.client, &l.launch); err != nil {
			l.Log.Warn("the run may still be under way", "error", err)
		}
		return err
	}
	counts, unread := l.Store.Progress(ctx)
	if unread == nil {
		l.OnProgress(counts)
	}
	if err == nil && unread == nil && counts.Total() < l.launch.Episodes {
		return fmt.Errorf("the workers committed %d episodes, but the store has %d: it has lost writes", l.launch.Episodes, counts.Total())
	}
	return err
}

// servedBackends lists the backends that have workers, the strongest first.
func (l *launcher) servedBackends(ctx context.Context) (served []string) {
	for _, name := range backends.Names {
		if workers, _ := l.client.Workers(ctx, name); workers > 0 {
			served = append(served, name)
		}
	}
	return served
}

func (l *launcher) sayWaiting(ctx context.Context) {
	command := fmt.Sprintf("reprise worker --temporal %s --backend %s", l.Temporal.Address, l.launch.Backend)
	if l.Temporal.Namespace != "" {
		command += " --temporal-namespace " + l.Temporal.Namespace
	}
	var others string
	if served := l.servedBackends(ctx); len(served) > 0 {
		others = fmt.Sprintf(" (those of the fleet have only %s)", strings.Join(served, " and "))
	}
	l.Log.Info(fmt.Sprintf("waiting for a worker with the %s backend%s; start one with: %s", l.launch.Backend, others, command))
}

func (l *launcher) watch(ctx context.Context) {
	shown := map[string]bool{}
	var asked time.Time
	var trouble error
	for waiting, warned := false, false; ; {
		started, pause := time.Now(), time.Second
		l.showApprovals(ctx, shown)
		counts, unread := l.Store.Progress(ctx)
		if unread == nil {
			l.OnProgress(counts)
			// Counting reads the journal, which is long in a large run.
			pause = max(pause, min(20*time.Since(started), 15*time.Second))
		}
		if time.Since(asked) >= askInterval {
			asked = time.Now()
			waiting, trouble = l.askServer(ctx, waiting)
		}
		fault := cmp.Or(unread, trouble)
		if fault != nil && !warned && ctx.Err() == nil {
			l.Log.Warn("the run waits", "error", fault)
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
func (l *launcher) askServer(ctx context.Context, wasWaiting bool) (waiting bool, trouble error) {
	workers, err := l.client.Workers(ctx, l.launch.Backend)
	if err != nil {
		return wasWaiting, fmt.Errorf("no answer from Temporal at %s: %w", l.Temporal.Address, err)
	}
	if workers == 0 && !wasWaiting {
		l.sayWaiting(ctx)
	}
	return workers == 0, l.client.Trouble(ctx, l.launch.RunID)
}

// cancelOn stops a launch on an outside server, and leaves its tables written.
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

func runningOn(ctx context.Context, server temporal.Server, runID string, log *slog.Logger) (bool, error) {
	client, err := workflows.Dial(ctx, server.Public(), log)
	if err != nil {
		return false, err
	}
	defer client.Close()
	return client.Running(ctx, runID)
}
