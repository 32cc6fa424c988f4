package episodes

import (
	"context"
	"crypto/cipher"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/internal/memo"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// Engine runs episodes on one host. It holds what they share: the runner that gives them sandboxes,
// the egress proxies, tasks' calibrations, and the count of each run's checkpoints. It is safe for concurrent use.
type Engine struct {
	runner *runner.Runner
	// sealer encrypts the part of a log that redaction would lose.
	sealer func() (cipher.AEAD, error)
	// probes holds whether a snapshot meets a requirement, and recalls the computations that are under way.
	probes  memo.Map[[2]string, bool]
	recalls memo.Map[string, []byte]
	// recordings holds the recorded downloads, by their location and the run's id.
	recordings memo.Map[[2]string, *recording]

	mu      sync.Mutex
	proxies map[string]*egress.Proxy
	// kept holds the bytes of each run's checkpoints on this host, by its id.
	kept         map[string]int64
	calibrations map[calibrationKey]*calibrationSlot
}

// NewEngine returns an Engine that takes its sandboxes from r.
func NewEngine(r *runner.Runner) *Engine {
	return &Engine{
		runner: r, sealer: sync.OnceValues(func() (cipher.AEAD, error) { return openSealer(r.CacheDir()) }),
		proxies: map[string]*egress.Proxy{}, kept: map[string]int64{}, calibrations: map[calibrationKey]*calibrationSlot{},
	}
}

// WithHost returns an Engine whose image "host" is under a run's view: e itself, if that is so already.
func (e *Engine) WithHost(view hostfs.View) *Engine {
	if r := e.runner.WithHost(view); r != e.runner {
		return NewEngine(r)
	}
	return e
}

// Need returns what the job takes of the host. One without a sandbox takes a CPU to grade.
func (e *Engine) Need(job Job) capacity.Need {
	limits := job.recipe().Limits()
	if limits.Memory == 0 {
		return capacity.Need{CPUs: 1}
	}
	return capacity.Need{CPUs: limits.CPUs, Memory: e.runner.Footprint(limits)}
}

// Environment returns the digest of the task's environment, or "" for a task that needs no sandbox.
// It pulls the run's image and the manifests of others, but builds nothing unless a grader has a check to run.
func (e *Engine) Environment(ctx context.Context, task *datasets.Task, settings Settings) (string, error) {
	ep := e.newEpisode(Job{Task: task, Settings: settings})
	if ep.recipe.Environment == nil {
		return "", nil
	}
	if err := ep.checkUserFiles(ctx); err != nil {
		return "", err
	}
	if err := ep.checkGraders(ctx); err != nil {
		return "", err
	}
	digest, err := e.runner.Digest(ctx, *ep.recipe.Environment)
	if err == nil {
		err = ep.findVerifierImages(ctx)
	}
	if err != nil {
		return "", err
	}
	return digest, nil
}

// Prepare builds the task's snapshot, which its first episode would otherwise wait for. It outlasts any outage of a registry.
// It returns the snapshot's identity, which is empty for a task that needs no sandbox.
func (e *Engine) Prepare(ctx context.Context, task *datasets.Task, settings Settings) (string, error) {
	return fetch.Persist(ctx, func() (string, error) {
		ep := e.newEpisode(Job{Task: task, Settings: settings})
		err := ep.prepare(ctx)
		return ep.row.Snapshot, err
	})
}

// Run plays an episode to its end with the job's Policy. A fault of the harness comes back as a
// Record whose verdict is Error. The error is for an episode that has no outcome at all: it is the
// context's, one of job.Log or job.Audit, a full disk on the host, a checkpoint that cannot be kept,
// a changed environment, policy.ErrFatal, or one for which snapshots.IsOutage holds.
func (e *Engine) Run(ctx context.Context, job Job) (Record, error) {
	ctx, end := e.runner.Use(ctx)
	defer end()
	ep := e.newEpisode(job)
	ep.fault = recovering(func() error { return ep.load(ctx) })
	score := ep.conclude(ctx, "")
	if ctx.Err() != nil {
		return Record{}, ctx.Err()
	}
	if classify(ep.fault).blame == blameRun {
		return Record{}, ep.fault
	}
	return ep.record(score)
}

// Open starts an episode whose turns a client brings, and so ignores the job's Policy, Parent and
// Log. The caller ends it with Finish or Abandon.
func (e *Engine) Open(ctx context.Context, job Job) (*Episode, error) {
	job.Policy, job.Parent, job.Log = nil, nil, nil
	ep := e.newEpisode(job)
	if err := ep.job.Recipe.CheckClient(job.Task.ID); err != nil {
		return nil, err
	}
	ep.lifecycle("start", "")
	err := ep.try(ctx, ep.checkGradable)
	if err == nil {
		err = ep.try(ctx, ep.openBox)
	}
	if err == nil {
		err = ep.listToolsets(ctx)
	}
	if err != nil {
		ep.closeBox()
		return nil, err
	}
	return ep, nil
}
