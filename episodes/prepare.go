package episodes

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/snapshots"
)

// prepare finds the snapshots, outside any of the episode's clocks and before any reply is paid for.
func (ep *Episode) prepare(ctx context.Context) (err error) {
	env := ep.recipe.Environment
	if env == nil {
		return nil
	}
	if err := ep.openDownloads(ctx); err != nil {
		return err
	}
	start := *env
	if agent := ep.job.Settings.Agent; agent != nil && env.Interactive {
		start.Agent = agent.Archive
	}
	if ep.snapshot, err = ep.build(ctx, start); err != nil {
		return fmt.Errorf("building the environment: %w", err)
	}
	for _, stage := range ep.job.Recipe.eachStage() {
		stage.imageStarts.Store(ep.snapshot.HasServices())
	}
	if was := ep.job.Environment; was != "" && was != ep.snapshot.Environment {
		return runFault(fmt.Errorf("the environment of task %q was %.19s and is now %.19s: the host's own files, which are "+
			"the default image, have changed. Put them back, or start again with an --image", ep.job.Task.ID, was, ep.snapshot.Environment))
	}
	ep.mu.Lock() // The audit log names the snapshot, and a connection of an earlier sandbox may still be ending.
	ep.row.Environment, ep.row.Snapshot = ep.snapshot.Environment, ep.snapshot.ID
	ep.mu.Unlock()
	ep.gradingImages = map[*scoring.Grader]*runner.Snapshot{}
	for _, grader := range ep.job.Recipe.allGraders() {
		if slices.Contains(ep.work(grader.Needs), "/") {
			return errors.New("a separate verifier cannot be given the whole root: declare artifacts or a workspace")
		}
		if own, whose := ep.gradingEnvironment(grader); own != nil {
			if ep.gradingImages[grader], err = ep.build(ctx, *own); err != nil {
				return fmt.Errorf("building the %s's environment: %w", whose, err)
			}
		}
	}
	return nil
}

// gradingEnvironment returns nil for a grader that needs none but the task's. whose is "grader" or "verifier".
func (ep *Episode) gradingEnvironment(grader *scoring.Grader) (_ *runner.Environment, whose string) {
	if own, env := grader.Needs.Image, ep.recipe.Environment; own != nil {
		image := runner.Environment{Named: own.Image, Workdir: own.Workdir, Limits: env.Limits, BuildTimeout: env.BuildTimeout}
		if own.Image == "" {
			image.Image, image.Dockerfile = env.Image, filepath.Join(ep.job.Task.Dir(), own.Parent, "tests")
		}
		image.Links = ep.job.Task.Links()
		addCompose(&image, own.Compose, ep.job.Settings)
		return &image, "verifier"
	}
	if grader.Needs.Sandbox == scoring.NoSandbox || sharesSandbox(grader.Needs) {
		return nil, ""
	}
	return ep.recipe.GradingEnvironment, "grader"
}

// findVerifierImages fetches the manifests of the images that only verifiers use, and fails if a registry or
// the shared store does not supply one. Any other fault of those environments is left for the episodes to meet.
func (ep *Episode) findVerifierImages(ctx context.Context) error {
	for _, grader := range ep.job.Recipe.allGraders() {
		if grader.Needs.Image == nil {
			continue
		}
		own, _ := ep.gradingEnvironment(grader)
		if _, err := ep.engine.runner.Digest(ctx, *own); errors.As(err, new(snapshots.PullError)) || snapshots.IsOutage(err) {
			return fmt.Errorf("the verifier's environment: %w", err)
		}
	}
	return nil
}

// prepareForCheck is prepare for a check that comes before any episode. It reports whether the snapshots are
// ready. Its only error is an outage, after which the check is still to be made.
func (ep *Episode) prepareForCheck(ctx context.Context) (bool, error) {
	err := ep.prepare(ctx)
	if snapshots.IsOutage(err) {
		return false, err
	}
	return err == nil, nil
}

// build returns an environment's snapshot. If that fails, the error names what the build was denied.
func (ep *Episode) build(ctx context.Context, env runner.Environment) (snapshot *runner.Snapshot, err error) {
	var mu sync.Mutex
	denied := map[string]bool{}
	if env.Dockerfile != "" || len(env.Setup) > 0 || env.Interactive || env.Named != "" || snapshots.IsBuildFolder(env.Image) {
		env.BuildNetwork, _, err = ep.watchedNetwork("build", ep.job.Settings.AllowBuild, func(attempt egress.Attempt) {
			mu.Lock()
			defer mu.Unlock()
			if !attempt.Allowed && len(denied) < 10 {
				denied[attempt.Target] = true
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if snapshot, err = ep.engine.runner.Prepare(ctx, env); err != nil && len(denied) > 0 {
		err = fmt.Errorf("%w (the build was denied %s: see --allow-build and --downloads)", err, strings.Join(slices.Sorted(maps.Keys(denied)), ", "))
	}
	// An outage is no episode's outcome. A wrong reference is the task's fault, and is ruled out once the run has resolved its environment.
	if snapshots.IsOutage(err) && (ep.job.Environment != "" || !snapshots.MayBeMisnamed(err) || errors.As(err, new(snapshots.BlobError))) {
		err = runFault(err)
	}
	// The error names the task's files from its folder on. The rest of their paths is that of a
	// worker's copy, which is not the one to edit.
	if dir := ep.job.Task.Dir(); err != nil && dir != "" {
		err = reworded{err, strings.ReplaceAll(err.Error(), dir+"/", filepath.Base(dir)+"/")}
	}
	return snapshot, err
}

// reworded is an error with another text.
type reworded struct {
	error
	text string
}

func (r reworded) Error() string { return r.text }
func (r reworded) Unwrap() error { return r.error }

// checkHost fails if the host's folders changed beneath the episode's sandboxes, or the recorded downloads
// failed them. Its outcome is then not that of the snapshot that its row names.
func (ep *Episode) checkHost(ctx context.Context) error {
	if err := ep.checkDownloads(ctx); err != nil {
		return err
	}
	for _, snapshot := range append(slices.Collect(maps.Values(ep.gradingImages)), ep.snapshot) {
		if snapshot == nil {
			continue
		}
		if err := snapshot.CheckHost(ctx); err != nil {
			return fault{error: err, retry: true}
		}
	}
	return nil
}
