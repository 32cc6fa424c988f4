package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/reprise/reprise/launch/backends"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// Stopped wraps the error of a run that has begun, and that the same command would resume.
type Stopped struct{ error }

func (s Stopped) Unwrap() error { return s.error }

// Run runs whatever of a plan is not yet recorded at options.Out. It changes nothing there before
// it has ruled out BadInput. If ctx ends, the run stops cleanly with the context's cause.
func Run(ctx context.Context, p *plan.Plan, options Options) (*RunDir, error) {
	dir, err := locate(ctx, options.Out, options.Backend.Cache)
	if err != nil {
		return nil, err
	}
	defer dir.unlock()
	d := &driver{launcher: newLauncher(options), RunDir: dir, plan: p}
	defer func() { _ = d.close() }()
	d.serverDir = dir.temporalDir()
	for _, step := range []func(context.Context) error{d.inspect, d.findImages, d.chooseBackend, d.installAgents, d.resolveEnvironments, d.findRunning, d.claim} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	d.launch.Unresolved = p.Unresolved
	if err := d.drive(ctx); err != nil {
		return nil, Stopped{cmp.Or(context.Cause(ctx), err)}
	}
	return dir, nil
}

// inspect checks that the folder is empty, or holds this very run and is not in use.
func (d *driver) inspect(ctx context.Context) error {
	if d.Manifest == nil {
		d.launch.Manifest = plan.NewManifest()
		d.launch.HostImage = d.hide(d.plan.Hide(hostfs.NewView()))
		return d.checkEmpty(ctx)
	}
	if err := d.lock(ctx); err != nil {
		return err
	}
	err := d.plan.Resume(d.Manifest)
	if name := d.Backend.Name; err == nil && name != backends.Auto && name != d.Manifest.Backend {
		err = fmt.Errorf("--backend was %s and is now %s", d.Manifest.Backend, name)
	}
	if err != nil {
		return d.otherRun(err)
	}
	d.launch.Manifest, d.Backend.Name = *d.Manifest, d.Manifest.Backend
	d.launch.HostImage = d.hide(d.plan.Hide(d.Manifest.HostImage)).Hiding(hostfs.NewView().Hidden...)
	return d.launch.ReadPins(ctx, d.blobs)
}

func (d *driver) otherRun(difference error) error {
	return refusef("%s holds another run: %w. Repeat its command to resume it, or choose another --out", d.name, difference)
}

// chooseBackend settles the run's backend, and opens it if this host has it. With an outside
// server, "auto" means the strongest that has workers.
func (d *driver) chooseBackend(ctx context.Context) error {
	if err := d.connect(ctx, d.Temporal); err != nil {
		return err
	}
	if served := d.fleetBackends(ctx); len(served) > 0 && d.Backend.Name == backends.Auto {
		d.Backend.Name = served[0]
		d.Log.Info(fmt.Sprintf("using the %s backend: the fleet has workers for it", served[0]))
	}
	err := d.openBackend(ctx, d.launch.HostImage)
	if err == nil {
		d.launch.Backend = d.sandboxes.Backend()
	} else if d.outside() && d.Backend.Name != backends.Auto && !errors.As(err, new(BadInput)) {
		d.Log.Debug("this host lacks the run's backend, so images are left for the workers to check", "error", err)
		d.launch.Backend, err = d.Backend.Name, nil
	}
	return err
}
