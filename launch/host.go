package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/telemetry"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/launch/internal/embedded"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/workflows"
)

// Host keeps the run in which a service records what it serves, and drives any number of other
// runs on one Temporal server. The embedded server starts when the first of them needs it.
type Host struct {
	*RunDir
	Sandboxes *runner.Runner
	Engine    *episodes.Engine
	Trail     *audit.Log

	options Options
	// view is that of the service's own sandboxes, and of each run that it creates.
	view hostfs.View
	// alive ends, with the cause, if the embedded server cannot go on.
	alive context.Context
	fail  context.CancelCauseFunc

	mu       sync.Mutex
	client   *workflows.Client
	cleanups []func() error
}

// OpenHost claims options.Out, which must be empty or an earlier service's. spec describes what is
// served, and view hides its files. The caller closes the Host.
func OpenHost(ctx context.Context, spec plan.Spec, view hostfs.View, options Options) (*Host, error) {
	h := &Host{options: options, view: view}
	h.alive, h.fail = context.WithCancelCause(context.Background())
	if err := h.open(ctx, spec); err != nil {
		return nil, errors.Join(err, h.Close())
	}
	return h, nil
}

func (h *Host) open(ctx context.Context, spec plan.Spec) (err error) {
	options := &h.options
	if h.RunDir, err = locate(ctx, options.Out, options.Backend.Cache); err != nil {
		return err
	}
	earlier := h.Manifest
	if earlier == nil {
		err = h.checkEmpty(ctx)
	} else if !earlier.IsService() {
		err = refusef("%s holds a run that is not a service's; choose another --out", options.Out)
	} else if options.Backend.Name == autoBackend {
		options.Backend.Name = earlier.Backend
	}
	if err != nil {
		return err
	}
	if h.Sandboxes, _, err = OpenBackend(ctx, options.Backend); err != nil {
		return err
	}
	h.view, h.cleanups = h.hide(h.view), append(h.cleanups, h.Sandboxes.Close)
	h.Sandboxes = h.Sandboxes.WithHost(h.view)
	h.Engine = episodes.NewEngine(h.Sandboxes)
	if options.outside() {
		if h.client, err = h.connect(ctx, options.Temporal); err != nil {
			return err
		}
	}
	lock, err := h.lock()
	if err != nil {
		return err
	}
	h.cleanups = append(h.cleanups, lock.Close)
	if err := h.claim(ctx, spec); err != nil {
		return err
	}
	if h.Trail, err = h.openAudit(ctx, "serve.start", map[string]any{"datasets": spec.Datasets}, map[string]any{"settings": spec.Settings}); err == nil {
		h.cleanups = append(h.cleanups, h.closeTrail)
	}
	return err
}

// claim writes run.json. Datasets that are no longer served stay in it, for their episodes' sake.
func (h *Host) claim(ctx context.Context, spec plan.Spec) error {
	fresh := h.Manifest == nil
	m := cmp.Or(h.Manifest, &plan.Manifest{RunID: strings.ToLower(rand.Text()[:16]), CreatedAt: time.Now().UTC()})
	retired := slices.DeleteFunc(m.Datasets, func(old plan.Dataset) bool {
		return slices.ContainsFunc(spec.Datasets, func(d plan.Dataset) bool { return d.Name == old.Name })
	})
	m.FormatVersion, m.Spec, m.Backend, m.Versions = plan.FormatVersion, spec, h.Sandboxes.Backend(), plan.Versions()
	m.Datasets, m.HostImage, h.Manifest = append(slices.Clone(spec.Datasets), retired...), h.view, m
	if err := h.blobs.Check(ctx); err != nil {
		return err
	}
	return m.Write(ctx, h.blobs, fresh)
}

func (h *Host) closeTrail() error {
	ctx, cancel := context.WithTimeout(context.Background(), cancelGrace)
	defer cancel()
	err := errors.Join(h.Trail.Append(audit.Entry{Source: "user", Action: "serve.stop"}), h.Trail.Close(ctx))
	if err == nil {
		h.options.Log.Info("audit head: " + h.Trail.Head())
	}
	return err
}

// Close stops the embedded server, if there is one. Every Drive must have returned.
func (h *Host) Close() (err error) {
	h.fail(nil)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, cleanup := range slices.Backward(h.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (h *Host) connect(ctx context.Context, server workflows.Server) (*workflows.Client, error) {
	client, err := workflows.Dial(ctx, server, h.options.Log)
	if err == nil {
		h.cleanups = append(h.cleanups, func() error { client.Close(); return nil })
	}
	return client, err
}

// temporal returns the client, and first starts the embedded server and its worker if it has to.
func (h *Host) temporal() (*workflows.Client, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.client == nil && h.alive.Err() == nil {
		if err := h.startTemporal(); err != nil {
			h.fail(err)
		}
	}
	return h.client, context.Cause(h.alive)
}

func (h *Host) startTemporal() error {
	options := &h.options
	server, err := embedded.Start(h.temporalDir(), options.Log, h.fail)
	if err != nil {
		return err
	}
	h.cleanups = append(h.cleanups, func() error { server.Stop(); return nil })
	if h.client, err = h.connect(h.alive, server.Access); err != nil {
		return err
	}
	worker, err := h.client.StartWorker(workflows.WorkerConfig{
		Engine: h.Engine, Backend: h.Sandboxes.Backend(), Cache: options.Backend.Cache, Concurrency: options.Concurrency, Log: options.Log,
		Tracer: options.Tracer,
	})
	if err == nil {
		h.cleanups = append(h.cleanups, func() error { worker.Stop(h.alive); return nil })
	}
	return err
}

// Create stores a plan as a run that has yet to start, over whatever an unfinished Create left there.
func (h *Host) Create(ctx context.Context, location, runID string, p *plan.Plan) error {
	place, err := locate(ctx, location, h.cache)
	if err != nil {
		return err
	}
	m := plan.Manifest{
		FormatVersion: plan.FormatVersion, RunID: runID, CreatedAt: time.Now().UTC(),
		Spec: p.Spec, Episodes: p.Episodes, Backend: h.Sandboxes.Backend(), HostImage: h.view, Versions: plan.Versions(),
	}
	if !h.options.outside() { // Workers elsewhere settle them among themselves.
		if m.Environments, err = p.Environments(ctx, h.Engine); err != nil {
			return err
		}
	}
	if err := p.Upload(ctx, place.blobs); err != nil {
		return err
	}
	return m.Write(ctx, place.blobs, false)
}

// Drive runs whatever of a stored run is left, and stops it early, without an error, once cancelled
// is closed. If ctx ends first the run is left as it is, for a later Drive.
func (h *Host) Drive(ctx context.Context, location string, cancelled <-chan struct{}) error {
	l := &launcher{Options: h.options}
	var err error
	if l.RunDir, err = Open(ctx, location, h.cache); err != nil {
		return err
	}
	if l.client, err = h.temporal(); err != nil {
		return err
	}
	lock, err := l.lock()
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	// Commands such as approve and cancel look for a run's server in the run's own folder.
	if _ = os.Remove(l.temporalDir()); !l.outside() && os.Symlink(h.temporalDir(), l.temporalDir()) == nil {
		defer func() { _ = os.Remove(l.temporalDir()) }()
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(h.alive, func() { stop(context.Cause(h.alive)) })()
	if running, err := h.relaunch(ctx, l, cancelled); err != nil || !running {
		return err
	}
	if !l.launch.StartedAt.IsZero() { // Otherwise an earlier service began the launch.
		defer l.Tracer.Run(telemetry.Launch{RunID: l.launch.RunID, Number: l.launch.Number}, l.launch.StartedAt)
	}
	ended := make(chan error, 1)
	go func() { ended <- l.client.Wait(ctx, l.launch.RunID) }()
	select {
	case err = <-ended:
	case <-cancelled:
		err = l.cancelOn(ctx, l.client, &l.launch)
	}
	if errors.Is(err, workflows.ErrCancelled) {
		return nil
	}
	return err
}

// relaunch hands Temporal what is left of a run, from its store alone, unless Temporal has it already.
func (h *Host) relaunch(ctx context.Context, l *launcher, cancelled <-chan struct{}) (running bool, err error) {
	launch := &l.launch
	launch.Manifest = *l.Manifest
	if running, err := l.client.Running(ctx, launch.RunID); running || err != nil {
		return running, err
	}
	select {
	case <-cancelled:
		return false, nil
	default:
	}
	if backend := h.Sandboxes.Backend(); launch.Backend != backend && !l.outside() {
		return false, errors.New("it began on the " + launch.Backend + " backend, and the service now uses " + backend)
	}
	last, err := l.lastLaunch(ctx)
	if err != nil {
		return false, err
	}
	p, err := plan.Load(ctx, l.blobs, launch.Spec, h.cache)
	if err == nil {
		err = l.Store.Reopen(ctx)
	}
	if err != nil {
		return false, err
	}
	recorded, _, err := l.Store.Recorded(ctx)
	if err != nil {
		return false, err
	}
	if launch.Batched, launch.Single = p.Pending(launch.RunID, recorded); len(launch.Batched)+len(launch.Single) == 0 {
		return false, nil
	}
	launch.Number, launch.StartedAt, launch.Host, launch.Temporal = last.Number+1, time.Now().UTC(), hostname(), l.Temporal.Public()
	if !l.outside() {
		launch.Lock = l.lockID()
	}
	if err := launch.Write(ctx, l.blobs); err != nil {
		return false, err
	}
	return true, l.start(ctx)
}
