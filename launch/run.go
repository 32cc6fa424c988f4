// Package launch starts, resumes, follows and cancels runs. It joins a plan, a store, a backend and
// a Temporal server, which it runs itself unless it is given an address.
package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/internal/temporal"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/workflows"
)

const autoBackend = "auto"

// Options say where and how a plan runs.
type Options struct {
	// Out is the run's folder or bucket.
	Out     string
	Backend backends.Config
	// Temporal names an outside server. Without an address, the server and one worker run here.
	Temporal    temporal.Server
	Concurrency int
	// Detach returns once an outside server has the run.
	Detach bool
	Log    *slog.Logger
	// Metrics and Tracer, if set, are told of the episodes that run in this process.
	Metrics *telemetry.Metrics
	Tracer  *telemetry.Tracer
	// OnProgress, if set, is told the counts of the whole run as they change.
	OnProgress func(store.Counts)
}

func (o *Options) outside() bool { return o.Temporal.Address != "" }

// Stopped wraps the error of a run that has begun, and that the same command would resume.
type Stopped struct{ error }

func (s Stopped) Unwrap() error { return s.error }

// launcher carries one run command from its checks to its end.
type launcher struct {
	Options
	*RunDir
	plan   *plan.Plan
	engine *episodes.Engine
	// client is set from the start for an outside server.
	client *workflows.Client
	launch plan.Launch
	// before counts what earlier launches recorded.
	before   store.Counts
	cleanups []func()
	// audit is nil until there is a launch to record.
	audit *audit.Log
}

// Run runs whatever of a plan is not yet recorded at options.Out. It changes nothing there before
// it has ruled out BadInput. If ctx ends, the run stops cleanly with the context's cause.
func Run(ctx context.Context, p *plan.Plan, options Options) (*RunDir, error) {
	l := &launcher{Options: options, plan: p}
	if l.OnProgress == nil {
		l.OnProgress = func(store.Counts) {}
	}
	defer func() {
		for _, cleanup := range slices.Backward(l.cleanups) {
			cleanup()
		}
	}()
	for _, step := range []func(context.Context) error{l.inspect, l.connect, l.findImages, l.openBackend} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	attached, err := l.findRunning(ctx)
	if err == nil && !attached {
		err = l.claim(ctx)
	}
	if err != nil {
		return nil, err
	}
	switch {
	case attached:
		if err = l.recordLaunch(ctx, "run.attach"); err == nil {
			err = l.follow(ctx)
		}
	case l.outside():
		err = l.runOutside(ctx)
	default:
		err = l.runHere(ctx)
	}
	if err = l.recordOutcome(ctx, err); err != nil {
		return nil, Stopped{cmp.Or(context.Cause(ctx), err)}
	}
	return l.RunDir, nil
}

// inspect checks that the place is empty, or holds this very run and is not in use.
func (l *launcher) inspect(ctx context.Context) (err error) {
	if l.RunDir, err = locate(ctx, l.Out, l.Backend.Cache); err != nil {
		return err
	}
	if l.Manifest == nil {
		l.launch.Manifest = plan.Manifest{RunID: strings.ToLower(rand.Text()[:16]), CreatedAt: time.Now().UTC()}
		l.launch.HostImage = l.hide(l.plan.Hide(hostfs.NewView()))
		return l.checkEmpty(ctx)
	}
	if err := l.takeLock(); err != nil {
		return err
	}
	err = l.plan.Resume(l.Manifest)
	if name := l.Backend.Name; err == nil && name != autoBackend && name != l.Manifest.Backend {
		err = fmt.Errorf("--backend was %s and is now %s", l.Manifest.Backend, name)
	}
	l.launch.Manifest, l.Backend.Name = *l.Manifest, l.Manifest.Backend
	if err != nil {
		return l.otherRun(err)
	}
	l.launch.HostImage = l.hide(l.plan.Hide(l.Manifest.HostImage)).Hiding(hostfs.NewView().Hidden...)
	return l.launch.ReadPins(ctx, l.blobs)
}

func (l *launcher) otherRun(difference error) error {
	return refusef("%s holds another run: %w. Repeat its command to resume it, or choose another --out", l.Out, difference)
}

func (l *launcher) takeLock() error {
	lock, err := l.lock()
	if err == nil {
		l.cleanups = append(l.cleanups, func() { _ = lock.Close() })
	}
	return err
}

// openBackend settles the backend and the environments' digests.
func (l *launcher) openBackend(ctx context.Context) error {
	if l.outside() && l.Backend.Name == autoBackend {
		if served := l.servedBackends(ctx); len(served) > 0 {
			l.Backend.Name = served[0]
			l.Log.Info(fmt.Sprintf("using the %s backend: the fleet has workers for it", served[0]))
		}
	}
	l.launch.Backend = l.Backend.Name
	sandboxes, choice, err := OpenBackend(ctx, l.Backend)
	if _, bad := errors.AsType[BadInput](err); err != nil && !bad && l.outside() && l.Backend.Name != autoBackend {
		l.Log.Debug("this host lacks the run's backend, so images are left for the workers to check", "error", err)
		return nil
	}
	if err != nil {
		return err
	}
	l.cleanups = append(l.cleanups, func() { _ = sandboxes.Close() })
	l.launch.Backend, l.engine = choice.Name, episodes.NewEngine(sandboxes.WithHost(l.launch.HostImage))
	digests, err := l.plan.Environments(ctx, l.engine)
	if err != nil {
		return cmp.Or(context.Cause(ctx), Refuse(err))
	}
	if l.outside() {
		return nil // This host need not be like the workers, who pin the digests themselves.
	}
	if err := l.launch.SameEnvironments(digests); err != nil {
		return l.otherRun(err)
	}
	maps.Copy(digests, l.launch.Environments)
	l.launch.Environments = digests
	return nil
}

// findImages identifies the local images that workers elsewhere will need.
func (l *launcher) findImages(ctx context.Context) (err error) {
	if l.outside() {
		l.launch.Images, err = l.plan.LocalImages(ctx)
	}
	return Refuse(err)
}

func (l *launcher) connect(ctx context.Context) (err error) {
	if !l.outside() {
		return nil
	}
	if l.client, err = workflows.Dial(ctx, l.Temporal, l.Log); err == nil {
		l.cleanups = append(l.cleanups, l.client.Close)
	}
	return err
}

// findRunning looks for a launch that an outside server is still driving, and attaches to it if it can.
func (l *launcher) findRunning(ctx context.Context) (attached bool, err error) {
	last, err := l.lastLaunch(ctx)
	if err != nil {
		return false, err
	}
	l.launch.Number = last.Number + 1
	if last.Temporal.Address == "" {
		return false, l.checkAbsent(ctx, last)
	}
	if l.outside() {
		running, err := l.client.Running(ctx, last.RunID)
		if running && last.Episodes != l.plan.Episodes {
			return false, refusef("%s is under way with fewer attempts; wait for it, or stop it with: reprise cancel %[1]s", l.Out)
		}
		if running {
			l.Log.Info("the run is already under way; following it with the settings that it was started with")
			l.launch = *last
		}
		if running || err != nil || (l.Temporal.Address == last.Temporal.Address && l.Temporal.Namespace == last.Temporal.Namespace) {
			return running, err
		}
	}
	running, err := runningOn(ctx, last.Temporal, last.RunID, l.Log)
	if running {
		return false, refusef("%s is in use: Temporal at %s is running it; stop it with: reprise cancel %[1]s", l.Out, last.Temporal.Address)
	}
	if err != nil {
		l.Log.Warn("taking the run to have stopped on its last server", "error", err)
	}
	return false, nil
}

// claim writes run.json, which makes the place this run's.
func (l *launcher) claim(ctx context.Context) error {
	fresh := l.Manifest == nil
	if fresh {
		if err := l.takeLock(); err != nil {
			return err
		}
	}
	if err := l.blobs.Check(ctx); err != nil {
		return err
	}
	m := &l.launch.Manifest
	m.FormatVersion, m.Spec, m.Episodes, m.Versions = plan.FormatVersion, l.plan.Spec, l.plan.Episodes, plan.Versions()
	if err := m.Write(ctx, l.blobs, fresh); err != nil {
		return fmt.Errorf("%s: %w", l.Out, err)
	}
	l.Manifest = m
	return nil
}

// prepare finds the pending episodes and, if there are any, stores all that workers need for them.
// Otherwise it finishes the run.
func (l *launcher) prepare(ctx context.Context) (pending bool, err error) {
	if err := l.Store.Reopen(ctx); err != nil {
		return false, err
	}
	recorded, counts, err := l.Store.Recorded(ctx)
	if err != nil {
		return false, err
	}
	launch := &l.launch
	launch.Batched, launch.Single = l.plan.Pending(launch.RunID, recorded)
	left := launch.Batched.Len() + launch.Single.Len()
	if left == 0 {
		l.Log.Info(fmt.Sprintf("all %d episodes are already in %s", launch.Episodes, l.Out))
		_, err := l.Store.Finish(ctx)
		return false, err
	}
	if launch.Number > 1 {
		l.Log.Info(fmt.Sprintf("resuming %s: %d of %d episodes are left", l.Out, left, launch.Episodes))
	} else {
		l.Log.Info(fmt.Sprintf("running %d episodes into %s", left, l.Out))
	}
	l.before = counts
	if err := l.plan.Upload(ctx, l.blobs); err != nil {
		return false, err
	}
	if err := launch.UploadImages(ctx, l.blobs); err != nil {
		return false, err
	}
	launch.StartedAt, launch.Host = time.Now().UTC(), hostname()
	if l.outside() {
		launch.Temporal = l.Temporal.Public()
	} else {
		launch.Lock = l.lockID()
	}
	if err := launch.Write(ctx, l.blobs); errors.Is(err, fs.ErrExist) {
		return false, refusef("%s is in use: another host has just resumed it", l.Out)
	} else if err != nil {
		return false, err
	}
	if launch.Number > 1 {
		return true, l.recordLaunch(ctx, "run.resume")
	}
	return true, l.recordLaunch(ctx, "run.launch")
}

// start hands the launch to Temporal.
func (l *launcher) start(ctx context.Context) error {
	// A scripted episode of a task folder may take minutes, and any other takes milliseconds.
	size := 32
	if slices.ContainsFunc(l.launch.Datasets, func(d plan.Dataset) bool { return d.Input.File == "" }) {
		size = 2
	}
	return l.client.Start(ctx, workflows.Launch{
		Location: l.location, RunID: l.launch.RunID, Number: l.launch.Number, Backend: l.launch.Backend,
		Batched: l.launch.Batched.Len(), Single: l.launch.Single.Len(), BatchSize: size,
	})
}

func hostname() string {
	name, _ := os.Hostname()
	return name
}
