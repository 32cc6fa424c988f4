package snapshots

import (
	"cmp"
	"errors"
)

// ErrNotPulled is what a view from WithoutPulls gives for an image whose layers this host lacks.
var ErrNotPulled = errors.New("this host does not pull it")

// WithoutPulls returns a view of the store that fetches manifests and no layers, for a host whose episodes run elsewhere.
func (s *Store) WithoutPulls() *Store {
	view := s.WithRemote(s.remote)
	view.noLayers = true
	return view
}

// Manifests returns a view of the store in which Named, and a Dockerfile's FROM, fetch only a registry's
// manifest and configuration. Those images have their Recipe and their settings but no files, so the view
// can identify environments and cannot build them. The store later pulls the layers of that same manifest.
func (s *Store) Manifests() *Store {
	view := s.WithRemote(s.remote)
	view.whole = s.withLayers()
	return view
}

// withLayers returns the store that a view from Manifests is of, and any other itself.
func (s *Store) withLayers() *Store { return cmp.Or(s.whole, s) }
