package runner

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"github.com/reprise/reprise/datasets/compose"
	"github.com/reprise/reprise/runner/internal/wire"
	"github.com/reprise/reprise/snapshots"
)

// volumesRoot holds what only the services beside Main mount. No service can have its name.
const volumesRoot = wire.ServicesDir + "/@volumes"

// storage says where the files of a volume, or of a path of the task's, are kept.
//
// What Main mounts is kept in Main's own image, at the mount's target. So the policy's work there is listed,
// guarded and copied as it is anywhere else. The rest is kept under volumesRoot.
type storage struct {
	// source is as sourceOf gives it, and is kept at path in root.
	source, root, path string
}

// sourceOf names what a Bind or a Volume mounts, as a path, so that one can lie within another.
func sourceOf(c *container, m compose.Mount) string {
	if m.Kind == compose.Volume && m.Source == "" {
		return path.Join("/anonymous", c.Name, digest(m.Target)[7:19])
	}
	return path.Join("/", string(m.Kind), m.Source)
}

// below returns name relative to dir, if it is dir or lies within it.
func below(dir, name string) (string, bool) {
	relative, err := filepath.Rel(dir, name)
	return relative, err == nil && filepath.IsLocal(relative)
}

// use is one container's Bind or Volume.
type use struct {
	compose.Mount
	by     *container
	source string
}

// placeVolumes fills in the containers' mounts. It returns Main's image with what that mounts, and
// the image for volumesRoot, or nil if none is needed.
func (r *Runner) placeVolumes(ctx context.Context, dir string, containers []*container) (main, volumes *snapshots.Image, err error) {
	var uses []use
	for _, c := range slices.Concat(containers[1:], containers[:1]) { // The order in which Docker would make them.
		for _, m := range c.Mounts {
			if m.Kind == compose.Bind || m.Kind == compose.Volume {
				uses = append(uses, use{m, c, sourceOf(c, m)})
			}
		}
	}
	main = containers[0].image
	stores := findStorage(uses)
	for _, store := range stores {
		volume, err := r.firstContent(dir, store.source, uses)
		switch {
		case err != nil:
		case store.root != "/":
			volumes, err = r.store.Place(ctx, cmp.Or(volumes, snapshots.Scratch()), store.path, volume)
		case volume.Image != containers[0].image || volume.Path != store.path:
			main, err = r.store.Place(ctx, main, store.path, volume)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("the mount of %s: %w", path.Base(store.source), err)
		}
	}
	for _, c := range containers {
		for _, m := range c.Mounts {
			c.mounts = append(c.mounts, locate(c, m, stores)...)
		}
		slices.SortStableFunc(c.mounts, func(a, b wire.Mount) int { return cmp.Compare(a.Target, b.Target) })
	}
	return main, volumes, nil
}

// findStorage gives each source one place, unless it lies within another that has one. Parents come first.
func findStorage(uses []use) (stores []storage) {
	uses = slices.SortedStableFunc(slices.Values(uses), func(a, b use) int { return cmp.Compare(a.source, b.source) })
	for _, ofMain := range []bool{true, false} {
		for _, u := range uses {
			if _, found := holding(stores, u.source); found || u.by.isMain() != ofMain {
				continue
			} else if ofMain {
				stores = append(stores, storage{u.source, "/", u.Target})
			} else {
				stores = append(stores, storage{u.source, volumesRoot, u.source})
			}
		}
	}
	slices.SortStableFunc(stores, func(a, b storage) int { return cmp.Compare(a.path, b.path) })
	return stores
}

// holding returns the innermost storage that has a source.
func holding(stores []storage, source string) (best storage, found bool) {
	for _, store := range stores {
		if _, within := below(store.source, source); within && len(store.source) > len(best.source) {
			best, found = store, true
		}
	}
	return best, found
}

// firstContent returns what a source holds before any service has run.
func (r *Runner) firstContent(dir, source string, uses []use) (snapshots.Volume, error) {
	var candidates []snapshots.Volume
	for _, u := range uses {
		if u.source == source && u.Kind == compose.Bind {
			return snapshots.Volume{Dir: dir, Path: u.Source}, nil
		} else if u.source == source && !u.NoCopy {
			candidates = append(candidates, snapshots.Volume{Image: u.by.image, Path: u.Target})
		}
	}
	return r.store.Seed(candidates)
}

// locate returns what the guest does for a Mount: one mount, and another for each part of it that Main keeps.
func locate(c *container, m compose.Mount, stores []storage) []wire.Mount {
	mount := wire.Mount{Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly}
	switch m.Kind {
	case compose.Tmpfs:
		return []wire.Mount{mount}
	case compose.OfMain:
		mount.SourceRoot = "/"
		return []wire.Mount{mount}
	}
	source := sourceOf(c, m)
	home, _ := holding(stores, source)
	relative, _ := below(home.source, source)
	mount.SourceRoot, mount.Source = home.root, path.Join(home.path, relative)
	mounts := []wire.Mount{mount}
	for _, part := range stores {
		if relative, within := below(source, part.source); within && relative != "." {
			mounts = append(mounts, wire.Mount{SourceRoot: part.root, Source: part.path, Target: path.Join(m.Target, relative), ReadOnly: m.ReadOnly})
		}
	}
	return mounts
}
