// Package backends opens a backend by name, and finds out which ones work on this host.
package backends

import (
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

// Auto stands for Firecracker where that works, and for container elsewhere.
const Auto = "auto"

// Config chooses a backend.
type Config struct {
	// Name is one of Names, or Auto.
	Name string
	// Cache is the folder of the snapshot store.
	Cache string
	// Kernel is Firecracker's guest kernel.
	Kernel string
}

// Choose returns the name of the backend to use. It logs which one "auto" chose, and why. A named
// backend never falls back.
func Choose(ctx context.Context, config Config) (string, error) {
	name := config.Name
	if name == Auto || name == "firecracker" { // Where KVM is broken, every episode would wait out a boot's deadline.
		switch err := firecrackerWorks(ctx, config); {
		case ctx.Err() != nil:
			return "", ctx.Err()
		case err != nil && name == Auto:
			why, _, _ := strings.Cut(err.Error(), "\n")
			why, _, _ = strings.Cut(why, ": ")
			name = "container"
			slog.Info("using the container backend: " + why + " (see `reprise doctor`)")
		case err != nil:
			return "", fmt.Errorf("the firecracker backend does not work here: %w", err)
		case name == Auto:
			name = "firecracker"
			slog.Info("using the firecracker backend: its self-test passes")
		}
	}
	return name, nil
}

// Open returns a runner on the backend that Choose picks. The caller closes it.
func Open(ctx context.Context, config Config) (*runner.Runner, error) {
	name, err := Choose(ctx, config)
	if err != nil {
		return nil, err
	}
	r, _, err := open(name, config)
	if err != nil {
		return nil, fmt.Errorf("the %s backend does not work here: %w", name, err)
	}
	return r, nil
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
