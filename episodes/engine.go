package episodes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// sandboxTries is how many sandboxes an episode may lose to the harness before it is an error.
const sandboxTries = 3

// Engine runs episodes. It is safe for concurrent use.
type Engine struct {
	runner *runner.Runner
	pace   pace

	mu      sync.Mutex
	proxies map[string]*egress.Proxy
	// kept holds the bytes of each run's checkpoints on this host, by its id.
	kept map[string]int64
}

// NewEngine returns an Engine that takes its sandboxes from r.
func NewEngine(r *runner.Runner) *Engine {
	return &Engine{runner: r, pace: newPace(), proxies: map[string]*egress.Proxy{}, kept: map[string]int64{}}
}

// WithHost returns an Engine whose image "host" is under a run's view: e itself, if that is so already.
func (e *Engine) WithHost(view hostfs.View) *Engine {
	if r := e.runner.WithHost(view); r != e.runner {
		return NewEngine(r)
	}
	return e
}

// Environment returns the digest of the task's recipe, or "" for a task that needs no sandbox.
// It pulls images, but builds nothing unless there is a user's grader, which it checks.
func (e *Engine) Environment(ctx context.Context, task *datasets.Task, settings Settings) (string, error) {
	if !needsSandbox(task, settings) {
		return "", nil
	}
	if err := e.checkGrader(ctx, task, settings); err != nil {
		return "", err
	}
	return e.runner.Digest(ctx, environment(task, settings))
}

// Need returns what the job takes of the host. One without a sandbox takes a CPU to grade.
func (e *Engine) Need(job Job) capacity.Need {
	limits := Limits(job.Task, job.Settings)
	if limits.Memory == 0 {
		return capacity.Need{CPUs: 1}
	}
	return capacity.Need{CPUs: limits.CPUs, Memory: limits.Memory + e.runner.Overhead()}
}

// Prepare builds the task's snapshot, which its first episode would otherwise wait for.
// It returns the snapshot's identity, which is empty for a task that needs no sandbox.
func (e *Engine) Prepare(ctx context.Context, task *datasets.Task, settings Settings) (string, error) {
	ep := e.newEpisode(Job{Task: task, Settings: settings})
	err := ep.prepare(ctx)
	return ep.row.Snapshot, err
}

// Run plays one episode to its end. A fault of the harness comes back as a Record whose verdict is
// Error. The error is for an episode that has no outcome at all: it is the context's, one of
// job.Log or job.Audit, a full disk on the host, a checkpoint that cannot be kept, a changed
// environment, or policy.ErrFatal.
func (e *Engine) Run(ctx context.Context, job Job) (Record, error) {
	ep := e.newEpisode(job)
	err := ep.load(ctx)
	for try := 1; err == nil; try++ {
		err = ep.play(ctx)
		if !errors.As(err, new(lostSandbox)) || ctx.Err() != nil || try == sandboxTries {
			break
		}
		ep.row.Retries++
		ep.lost = true
		ep.lifecycle("retry", err.Error())
		err = nil
	}
	if ctx.Err() != nil {
		return Record{}, ctx.Err()
	}
	if errors.As(err, new(unrecorded)) || errors.Is(err, policy.ErrFatal) || errors.Is(err, syscall.ENOSPC) {
		return Record{}, err
	}
	return ep.finish(err)
}

// lostSandbox is a fault of the harness that a fresh sandbox may well not have.
type lostSandbox struct{ error }

func (l lostSandbox) Unwrap() error { return l.error }

// unrecorded is a fault that stops the run, and leaves its episode without a record: a failure to
// keep the log, the audit trail or a checkpoint, or an environment that is no longer the run's.
type unrecorded struct{ error }

func (u unrecorded) Unwrap() error { return u.error }

// sandboxFault sorts an error of a sandbox: being broken is the policy's doing, the rest is not.
func sandboxFault(doing string, err error) error {
	if err == nil || errors.As(err, new(runner.BrokenError)) {
		return err
	}
	return lostSandbox{fmt.Errorf("%s: %w", doing, err)}
}

// refused reports whether a sandbox that is still sound could not do as it was asked. After a policy
// has acted in it, that may be the policy's doing: it can take a port, or put a file in a folder's place.
func refused(err error) bool {
	return err != nil && !errors.Is(err, runner.ErrKilled) && !errors.As(err, new(runner.BrokenError)) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) &&
		!errors.As(err, new(*fs.PathError)) // One of the host's own files.
}

// since adds the time from start to a column in milliseconds.
func since(column *float64, start time.Time) { *column += milliseconds(time.Since(start)) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
