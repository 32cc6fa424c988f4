package workflows

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.temporal.io/sdk/client"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry"
)

const (
	// maxFailedTests is how many self-tests in a row a worker may fail.
	maxFailedTests = 3
	// A process that has not run for minPause was suspended, and not merely busy.
	minPause = 2 * time.Second
)

// health is what a worker's self-tests have shown.
type health struct {
	mu sync.Mutex
	// tested is when the last one began, and failed counts those in a row that failed.
	tested time.Time
	failed int
}

// hostIsBroken reports whether a failure that has just happened is this worker's own. An error does not
// say whether a task, a model's server or the host is broken, so the worker tries a sandbox that
// depends on the host alone. Failures that come together share one test.
func (w *Worker) hostIsBroken() bool {
	if w.config.Fleet == nil {
		return false
	}
	happened, h := time.Now(), &w.health
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tested.After(happened) || h.failed == maxFailedTests {
		return h.failed > 0
	}
	h.tested = time.Now()
	err := w.config.Fleet.SelfTest(w.running)
	if err == nil {
		h.failed = 0
	}
	if err == nil || w.running.Err() != nil {
		return err != nil
	}
	w.config.Metrics.Fault(telemetry.HostFault)
	w.config.Log.Error("the self-test failed; handing work back", "error", err)
	h.failed++
	if h.failed == maxFailedTests {
		w.stopTaking(fmt.Errorf("this worker has taken itself out after %d failed self-tests: %w", h.failed, err))
	}
	return true
}

// Signals tells of a signal to all processes of a job, such as Slurm's at its time limit. That kills
// the commands in sandboxes too, and so shapes their episodes' verdicts.
type Signals struct {
	// Seen ends when one has come.
	Seen context.Context
	// Delay is how much sooner it may have come to a sandbox.
	Delay time.Duration
}

// spoiled waits until it is known whether an episode that has just ended may have met a signal.
func (s Signals) spoiled() bool {
	select {
	case <-s.Seen.Done():
	case <-time.After(s.Delay):
	}
	return s.Seen.Err() != nil
}

// Out is closed when the worker takes no more work, by its own choice or because it is stopped.
func (w *Worker) Out() <-chan struct{} { return w.taking.Done() }

// Err says why Out is closed.
func (w *Worker) Err() error { return context.Cause(w.taking) }

// Ready returns the reason, if there is one, that the worker would get no work now.
func (w *Worker) Ready(ctx context.Context) error {
	if err := w.Err(); err != nil {
		return err
	}
	if _, err := w.client.inner.CheckHealth(ctx, &client.CheckHealthRequest{}); err != nil {
		return errors.New("there is no answer from Temporal")
	}
	return nil
}

func (w *Worker) addGauges() {
	m := w.config.Metrics
	m.Gauge("reprise_worker_ready", "Whether the worker takes work.", func() float64 {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		if w.Ready(ctx) != nil {
			return 0
		}
		return 1
	})
	m.Gauge("reprise_episodes_running", "Episodes under way.", func() float64 { return float64(w.episodes.Load()) })
	if usage := w.config.Capacity.Usage; usage().Total.CPUs > 0 {
		m.Gauge("reprise_worker_cpus", "CPUs that episodes may hold.", func() float64 { return float64(usage().Total.CPUs) })
		m.Gauge("reprise_worker_cpus_held", "CPUs that episodes hold.", func() float64 { return float64(usage().Held.CPUs) })
		m.Gauge("reprise_worker_memory_bytes", "Memory that episodes may hold.", func() float64 { return float64(usage().Total.Memory) })
		m.Gauge("reprise_worker_memory_held_bytes", "Memory that episodes hold.", func() float64 { return float64(usage().Held.Memory) })
	}
}

// suspensions notices that the process has been suspended: by a signal, a debugger or a hypervisor.
type suspensions struct {
	mu            sync.Mutex
	seen, resumed time.Time
}

// watch looks at the clock often enough that a gap of minPause can only be a suspension.
func (p *suspensions) watch(ctx context.Context) {
	for ticks := time.Tick(minPause / 8); ctx.Err() == nil; <-ticks {
		p.lastResumed()
	}
}

func (p *suspensions) lastResumed() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !p.seen.IsZero() && now.Sub(p.seen) > minPause {
		p.resumed = now
	}
	p.seen = now
	return p.resumed
}

// spoiled reports whether an episode may have failed only because its clocks ran on during a pause.
func (p *suspensions) spoiled(record *episodes.Record, started time.Time) bool {
	row := &record.Episode
	return row.Verdict != episodes.Pass && p.lastResumed().After(started) &&
		(row.StopReason != "done" || slices.ContainsFunc(record.Steps, func(s episodes.Step) bool { return s.TimedOut }))
}
