// Package backends opens a backend by name, and finds out which ones work on this host.
package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/runner/firecracker"
	"github.com/reprise/reprise/runner/gvisor"
	"github.com/reprise/reprise/snapshots"
)

// Names lists the backends, the strongest boundary first.
var Names = []string{"firecracker", "gvisor", "container"}

// Config chooses a backend.
type Config struct {
	// Name is one of Names, or "auto", which is also the default.
	Name string
	// Cache is the folder of the snapshot store.
	Cache string
	// Kernel is Firecracker's guest kernel.
	Kernel string
	Log    *slog.Logger
}

// Choice is the backend that was opened, and for auto, why.
type Choice struct {
	Name, Reason string
}

// Open returns a runner, which the caller closes. A named backend never falls back.
func Open(ctx context.Context, config Config) (*runner.Runner, Choice, error) {
	config.Cache = cmp.Or(config.Cache, snapshots.DefaultDir())
	choice := Choice{Name: config.Name}
	switch config.Name {
	case "", "auto":
		choice = Choice{"firecracker", "its self-test passes"}
		if err := firecrackerWorks(ctx, config); ctx.Err() != nil {
			return nil, choice, ctx.Err()
		} else if err != nil {
			why, _, _ := strings.Cut(err.Error(), "\n")
			why, _, _ = strings.Cut(why, ": ")
			choice = Choice{"container", why + " (see `reprise doctor`)"}
		}
	case "firecracker": // Where KVM is broken, every episode would wait out a boot's deadline.
		if err := firecrackerWorks(ctx, config); err != nil {
			return nil, choice, fmt.Errorf("the firecracker backend does not work here: %w", err)
		}
	}
	r, _, err := open(choice.Name, config)
	if err != nil {
		err = fmt.Errorf("the %s backend does not work here: %w", choice.Name, err)
	}
	return r, choice, err
}

func open(name string, config Config) (*runner.Runner, runner.Backend, error) {
	store, err := snapshots.Open(config.Cache)
	if err != nil {
		return nil, nil, err
	}
	dir := filepath.Join(config.Cache, "sandboxes")
	var backend runner.Backend
	switch name {
	case "firecracker":
		backend, err = firecracker.New(firecracker.Config{Store: store, Dir: dir, Kernel: config.Kernel})
	case "gvisor":
		backend, err = gvisor.New(gvisor.Config{Store: store, Dir: dir})
	case "container":
		backend, err = container.New(container.Config{Store: store, Dir: dir})
	default:
		err = errors.New("the backends are " + strings.Join(Names, ", "))
	}
	if err != nil {
		return nil, nil, errors.Join(err, store.Close())
	}
	return runner.New(backend, store), backend, nil
}
