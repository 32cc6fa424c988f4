package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// driver takes one run through one launch, whether that is a command's run or a service's rollout.
//
// Its steps come in this order. findImages, resolveEnvironments and findRunning only look, so that
// bad input leaves the folder as it was. claim writes run.json. drive then stores the launch, hands
// it to Temporal and follows it to its end, or just follows a launch that an outside server has
// already. A service takes the steps up to claim when a rollout is asked for, and the rest in the
// background, again after each restart.
//
// The run's folder is locked from claim, or earlier if it holds a run, until the driver's owner
// unlocks it. However drive ends, it leaves the tables finished and its audit log closed, unless
// the run goes on without this process.
type driver struct {
	*launcher
	*RunDir
	// plan is dropped once the launch is stored, as each worker loads its own, or once nothing is left to run.
	plan   *plan.Plan
	launch plan.Launch
	// rollout says that the plan was read from the store, and that other runs share the launcher.
	rollout bool
	// cancelled ends when a rollout is cancelled. It is nil for any other run.
	cancelled context.Context
	// attached says that an outside server was already running the launch.
	attached bool
	// audit is nil until there is a launch to record.
	audit *audit.Log
}

// findImages identifies the local images that workers elsewhere will need.
func (d *driver) findImages(ctx context.Context) (err error) {
	if d.outside() {
		d.launch.Images, err = d.plan.LocalImages(ctx)
	}
	return cmp.Or(context.Cause(ctx), Refuse(err))
}

// installAgents finds the run's agents on this host, or installs them.
func (d *driver) installAgents(ctx context.Context) error {
	err := d.plan.InstallAgents(ctx, d.blobs, d.Backend.Cache, d.Log)
	return cmp.Or(context.Cause(ctx), Refuse(err))
}

// resolveEnvironments checks that every image can be found, and that it is what the run began with.
func (d *driver) resolveEnvironments(ctx context.Context) error {
	if d.engine == nil {
		return nil
	}
	digests, err := d.plan.Environments(ctx, d.engine)
	if err != nil {
		return cmp.Or(context.Cause(ctx), Refuse(err))
	}
	if d.outside() {
		return nil // This host need not be like the workers, who pin the digests themselves.
	}
	if err := d.launch.SameEnvironments(digests); err != nil {
		return d.otherRun(err)
	}
	maps.Copy(digests, d.launch.Environments)
	d.launch.Environments = digests
	return nil
}

// findRunning looks for an earlier launch that is still under way. It attaches to one on the server
// that it was given, and refuses the run if there is one anywhere else.
func (d *driver) findRunning(ctx context.Context) error {
	last, err := plan.LastLaunch(ctx, d.blobs)
	if err != nil {
		return err
	}
	d.launch.Number = last.Number + 1
	if last.Temporal.Address == "" {
		return d.checkAbsent(ctx, last)
	}
	if d.outside() {
		d.attached, err = d.client.Running(ctx, last.RunID)
		if d.attached && last.Episodes != d.plan.Episodes {
			return refusef("%s is under way with fewer attempts; wait for it, or stop it with: reprise cancel %[1]s", d.name)
		}
		if d.attached {
			d.Log.Info("the run is already under way; following it with the settings that it was started with")
			d.launch = *last
		}
		if d.attached || err != nil || (d.Temporal.Address == last.Temporal.Address && d.Temporal.Namespace == last.Temporal.Namespace) {
			return err
		}
	}
	err = ifRunning(ctx, last.Temporal.Public(), last.RunID, d.Log, func(*workflows.Client) error {
		return refusef("%s is in use: Temporal at %s is running it; stop it with: reprise cancel %[1]s", d.name, last.Temporal.Address)
	})
	if err != nil && !errors.As(err, new(BadInput)) {
		d.Log.Warn("taking the run to have stopped on its last server", "error", err)
		return nil
	}
	return err
}

// claim makes the folder this run's, unless an earlier launch is still running there.
func (d *driver) claim(ctx context.Context) error {
	if d.attached {
		return nil
	}
	d.launch.Spec, d.launch.Episodes = d.plan.Spec, d.plan.Episodes
	if err := d.writeManifest(ctx, &d.launch.Manifest); err != nil {
		return err
	}
	if slices.ContainsFunc(d.plan.Combinations, func(c *plan.Combination) bool { return c.Settings.Episode.Checkpoints != "" }) {
		return d.noteCheckpoints(ctx)
	}
	return nil
}

// drive runs the episodes that are left, and records in the audit log how that ended.
func (d *driver) drive(ctx context.Context) (err error) {
	defer func() { err = d.recordOutcome(ctx, err) }()
	if d.attached {
		if err := d.recordLaunch(ctx, "run.attach"); err != nil {
			return err
		}
		return d.execute(ctx, store.Counts{})
	}
	recorded, err := d.findPending(ctx)
	if err != nil {
		return err
	}
	if d.pending() == 0 {
		d.Log.Info(fmt.Sprintf("all %d episodes are already in %s", d.launch.Episodes, d.name))
		d.plan = nil
		return d.finish(ctx)
	}
	if err := d.storeLaunch(ctx); err != nil {
		return err
	}
	return d.execute(ctx, recorded)
}

func (d *driver) pending() int { return d.launch.Batched.Len() + d.launch.Single.Len() }

// findPending lists the episodes that have neither passed nor failed, and counts the others.
func (d *driver) findPending(ctx context.Context) (store.Counts, error) {
	if err := d.Store.Reopen(ctx); err != nil {
		return store.Counts{}, err
	}
	recorded, counts, err := d.Store.Recorded(ctx)
	if err == nil {
		d.launch.Batched, d.launch.Single, err = d.plan.Pending(ctx, d.launch.RunID, recorded)
	}
	return counts, err
}

// storeLaunch puts all that workers need into the run's store.
func (d *driver) storeLaunch(ctx context.Context) error {
	launch, action := &d.launch, "run.launch"
	if launch.Number > 1 {
		action = "run.resume"
		d.Log.Info(fmt.Sprintf("resuming %s: %d of %d episodes are left", d.name, d.pending(), launch.Episodes))
	} else {
		d.Log.Info(fmt.Sprintf("running %d episodes into %s", d.pending(), d.name))
	}
	if !d.rollout {
		if err := d.plan.Upload(ctx, d.blobs); err != nil {
			return err
		}
	}
	if err := launch.UploadImages(ctx, d.blobs); err != nil {
		return err
	}
	if d.outside() && !d.rollout {
		if err := d.plan.UploadAgents(ctx, d.blobs, map[plan.Input]bool{}); err != nil {
			return err
		}
	}
	launch.StartedAt, launch.Host = time.Now().UTC(), hostname()
	if d.outside() {
		launch.Temporal = d.Temporal.Public()
	} else {
		launch.Lock = d.lockID()
	}
	if err := launch.Write(ctx, d.blobs); errors.Is(err, fs.ErrExist) {
		return refusef("%s is in use: another host has just resumed it", d.name)
	} else if err != nil {
		return err
	}
	return d.recordLaunch(ctx, action)
}

// execute hands a stored launch to Temporal, unless it has it, and returns when it has ended or
// been stopped. recorded counts the episodes of earlier launches.
func (d *driver) execute(ctx context.Context, recorded store.Counts) (err error) {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(d.alive, func() { stop(context.Cause(d.alive)) })()
	if !d.outside() {
		defer d.showPresence(ctx, stop)()
		defer d.Tracer.Run(telemetry.Launch{RunID: d.launch.RunID, Number: d.launch.Number}, d.launch.StartedAt)
		d.warmUp(ctx, &background, stop)
	}
	d.plan = nil
	var hooks workflows.WorkerConfig
	if !d.rollout && !d.outside() {
		hooks = workflows.WorkerConfig{OnEpisode: d.tally(recorded), OnFatal: stop, Audit: d.audit}
	}
	if err := d.startEmbedded(hooks); err != nil {
		return err
	}
	if !d.attached {
		err = d.client.Start(ctx, d.location, &d.launch)
	}
	if d.rollout { // Only a workflow that has started can be cancelled.
		defer context.AfterFunc(d.cancelled, func() { stop(workflows.ErrCancelled) })()
	}
	if err == nil {
		err = d.follow(ctx)
	}
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
	}
	d.windDown(ctx, err)
	return err
}

// warmUp builds the first snapshot while the embedded server starts. Tasks that only take a reply
// share that snapshot, so nothing can run if the build fails.
func (d *driver) warmUp(ctx context.Context, background *sync.WaitGroup, stop func(error)) {
	first := d.plan.Combinations[slices.IndexFunc(d.plan.Combinations, func(c *plan.Combination) bool { return c.Episodes > 0 })]
	if first.Recipe(first.FirstTask).HasTools() {
		return
	}
	background.Go(func() {
		_, err := d.engine.WithHost(d.launch.HostImage).Prepare(ctx, first.FirstTask, first.EpisodeSettings(first.FirstTask))
		if err != nil {
			stop(fmt.Errorf("building the snapshot for %s: %w", first.Dataset.Name, err))
		}
	})
}

// tally reports the counts now, and returns the function that adds an episode to them.
func (d *driver) tally(counts store.Counts) func(*episodes.Row) {
	var mu sync.Mutex
	d.progress(counts)
	return func(e *episodes.Row) {
		mu.Lock()
		defer mu.Unlock()
		switch e.Verdict {
		case episodes.Pass:
			counts.Pass++
		case episodes.Fail:
			counts.Fail++
		default:
			counts.Error++
			if counts.Error <= 3 {
				d.Log.Warn(fmt.Sprintf("task %s, attempt %d, ended in error: %.400q", e.TaskID, e.Attempt, e.Error))
			}
		}
		d.progress(counts)
	}
}
