// Package backends opens a backend by name, and finds out which ones work on this host.
package backends

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/container"
	"github.com/reprise/reprise/snapshots"
)

// Config chooses a backend.
type Config struct {
	// Name is auto (the default), firecracker, gvisor or container.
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
	if config.Name == "" || config.Name == "auto" {
		choice = Choice{Name: "container"}
	}
	r, _, err := open(choice.Name, config)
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
	case "container":
		backend, err = container.New(container.Config{Store: store, Dir: dir})
	default:
		err = errors.New("there is no such backend; there are firecracker, gvisor and container")
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("backend %s: %w", name, err), store.Close())
	}
	return runner.New(backend, store), backend, nil
}
