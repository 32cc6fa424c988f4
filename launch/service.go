package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/workflows"
)

// errServiceStopped is why a rollout that is left for the service's next start has stopped.
var errServiceStopped = errors.New("the service has stopped")

// Service is the side of `serve` that outlasts requests. It holds the run that records what is
// served, locked until Close, and launches each rollout as a run of its own.
type Service struct {
	*RunDir
	Sandboxes *runner.Runner
	Engine    *episodes.Engine
	Trail     *audit.Log

	launcher *launcher
	// anyBackend says that --backend was "auto", so that rollouts may take that of a fleet.
	anyBackend bool

	sharing sync.Mutex
	// sharedAgents holds the archives that this process has put in the service's store, or found sound there.
	sharedAgents map[plan.Input]bool
}

// OpenService claims options.Out, which must be empty or an earlier service's. spec describes what
// is served, and view hides its files. The caller closes the Service.
func OpenService(ctx context.Context, spec plan.Spec, view hostfs.View, options Options) (*Service, error) {
	dir, err := locate(ctx, options.Out, options.Backend.Cache)
	if err != nil {
		return nil, err
	}
	s := &Service{RunDir: dir, launcher: newLauncher(options), anyBackend: options.Backend.Name == backends.Auto, sharedAgents: map[plan.Input]bool{}}
	if err := s.open(ctx, spec, dir.hide(view)); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Service) open(ctx context.Context, spec plan.Spec, view hostfs.View) (err error) {
	l, m := s.launcher, plan.NewManifest()
	switch {
	case s.Manifest == nil:
		err = s.checkEmpty(ctx)
	case !s.Manifest.IsService():
		err = refusef("%s holds a run that is not a service's; choose another --out", s.name)
	default:
		m = *s.Manifest
	}
	if s.anyBackend {
		l.Backend.Name = cmp.Or(m.Backend, backends.Auto)
	}
	if err == nil {
		err = l.openBackend(ctx, view)
	}
	if err == nil {
		err = l.connect(ctx, l.Temporal)
	}
	if err != nil {
		return err
	}
	s.Sandboxes, s.Engine, l.serverDir = l.sandboxes, l.engine, s.temporalDir()
	if l.outside() { // Requests other than rollouts still run here.
		s.Engine = episodes.NewEngine(l.sandboxes)
	}
	// Datasets that are no longer served stay in run.json, for their episodes' sake.
	retired := slices.DeleteFunc(m.Datasets, func(old plan.Dataset) bool {
		return slices.ContainsFunc(spec.Datasets, func(d plan.Dataset) bool { return d.Name == old.Name })
	})
	m.Spec, m.Backend, m.HostImage = spec, s.Sandboxes.Backend(), view
	m.Datasets = append(slices.Clone(spec.Datasets), retired...)
	if err := s.writeManifest(ctx, &m); err != nil {
		return err
	}
	s.Trail, err = s.openAudit(ctx, "serve.start", map[string]any{"datasets": spec.Datasets}, map[string]any{"settings": spec.Settings})
	return err
}

// Close stops the embedded server, if there is one. Every Drive must have returned.
func (s *Service) Close() error {
	defer s.unlock()
	err := s.launcher.close()
	if s.Trail != nil {
		err = errors.Join(err, closeAudit(s.Trail, audit.Entry{Source: "user", Action: "serve.stop"}, s.launcher.Log))
	}
	return err
}

// Create stores a plan as a run that has yet to start, over whatever an unfinished Create left there.
func (s *Service) Create(ctx context.Context, location, runID string, p *plan.Plan) error {
	dir, err := locate(ctx, location, s.cache)
	if err != nil {
		return err
	}
	defer dir.unlock()
	d := &driver{launcher: s.launcher, RunDir: dir, plan: p, launch: plan.Launch{Manifest: plan.NewManifest()}}
	d.launch.RunID, d.launch.Backend, d.launch.HostImage = runID, s.Manifest.Backend, s.Manifest.HostImage
	if served := d.fleetBackends(ctx); len(served) > 0 && s.anyBackend {
		d.launch.Backend = served[0]
	}
	if err := p.FindAgents(ctx, nil, s.cache); err != nil {
		return err
	}
	if err := d.resolveEnvironments(ctx); err != nil {
		return err
	}
	if err := p.Upload(ctx, dir.blobs); err != nil {
		return err
	}
	return d.claim(ctx)
}

// Drive runs whatever of a stored run is left, and stops it early, without an error, once cancelled
// ends. ctx ends when the service stops, and the run is then left for its next start.
func (s *Service) Drive(ctx, cancelled context.Context, location string) error {
	defer context.AfterFunc(ctx, func() { s.launcher.fail(errServiceStopped) })()
	dir, err := Open(ctx, location, s.cache)
	if err != nil {
		return err
	}
	defer dir.unlock()
	d := &driver{launcher: s.launcher, RunDir: dir, launch: plan.Launch{Manifest: *dir.Manifest}, rollout: true, cancelled: cancelled}
	shareAgents := func(ctx context.Context) error { return s.shareAgents(ctx, d) }
	for _, step := range []func(context.Context) error{d.lock, d.load, shareAgents, d.findImages, d.awaitAbsence, d.findRunning} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if err := d.Store.MarkStreamed(ctx); err != nil {
		return err
	}
	// Commands such as approve and cancel look for a run's server in the run's own folder.
	_ = os.Remove(d.temporalDir())
	if !d.outside() && os.Symlink(d.serverDir, d.temporalDir()) == nil {
		defer func() { _ = os.Remove(d.temporalDir()) }()
	}
	if cancelled.Err() != nil && !d.attached {
		return nil
	}
	err = d.drive(d.alive)
	if err == nil || errors.Is(err, workflows.ErrCancelled) {
		return nil
	}
	return cmp.Or(context.Cause(d.alive), err)
}

// shareAgents puts a rollout's agents where workers elsewhere find them. An archive has hundreds of
// megabytes, so all rollouts share one copy.
func (s *Service) shareAgents(ctx context.Context, d *driver) error {
	if !d.outside() || len(d.plan.Spec.Agents) == 0 {
		return nil
	}
	s.sharing.Lock()
	defer s.sharing.Unlock()
	d.launch.AgentStore = s.Store.Location()
	if err := d.plan.FindAgents(ctx, s.blobs, s.cache); err != nil {
		return err
	}
	return d.plan.UploadAgents(ctx, s.blobs, s.sharedAgents)
}

// load reads a rollout's plan, and the environments that workers have pinned, from its store.
func (d *driver) load(ctx context.Context) (err error) {
	if backend := d.sandboxes.Backend(); d.launch.Backend != backend && !d.outside() {
		return fmt.Errorf("it began on the %s backend, and the service now uses %s", d.launch.Backend, backend)
	}
	if d.plan, err = plan.Load(ctx, d.blobs, d.launch.Spec, d.cache); err != nil {
		return err
	}
	return d.launch.ReadPins(ctx, d.blobs)
}
