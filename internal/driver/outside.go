package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/reprise/reprise/internal/plan"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/workflows"
)

// cancelGrace is how long workers get to wind a run up before it is ended without them.
const cancelGrace = 30 * time.Second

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
	} else if counts, err := l.Store.Progress(ctx); err == nil {
		l.OnProgress(counts)
	}
	return err
}

func (l *launcher) watch(ctx context.Context) {
	shown := map[string]bool{}
	for waiting := false; ; {
		started := time.Now()
		l.showApprovals(ctx, shown)
		if counts, err := l.Store.Progress(ctx); err == nil {
			l.OnProgress(counts)
		}
		if workers, err := l.client.Workers(ctx, l.launch.Backend); err == nil {
			if workers == 0 && !waiting {
				l.Log.Info(fmt.Sprintf("waiting for a worker; start one with: reprise worker --temporal %s --backend %s",
					l.Temporal.Address, l.launch.Backend))
			}
			waiting = workers == 0
		}
		// Counting reads the journal, which is long in a large run.
		select {
		case <-ctx.Done():
			return
		case <-time.After(max(time.Second, 20*time.Since(started))):
		}
	}
}

// cancelOn stops a launch on an outside server, and leaves its tables written.
func (p *Place) cancelOn(ctx context.Context, client *workflows.Client, launch *plan.Launch) error {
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
