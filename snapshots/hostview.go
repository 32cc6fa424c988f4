package snapshots

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"github.com/reprise/reprise/snapshots/hostfs"
)

// ErrHostChanged says that the host's system folders are no longer those of an image that lies above them.
var ErrHostChanged = errors.New("the host image has changed")

// hostView is the host's system folders under one hostfs.View. It is safe for concurrent use.
type hostView struct {
	view hostfs.View

	mu sync.Mutex
	// latest is nil until an image needs the host.
	latest *host
}

// WithHost returns a view of the same store whose image "host" hides what view does, beside this
// process's own folders. It returns s itself if that is what s does.
func (s *Store) WithHost(view hostfs.View) *Store {
	if view = view.Hiding(s.ownHidden...); view.Equal(s.host.view) {
		return s
	}
	return &Store{local: s.local, remote: s.remote, host: &hostView{view: view}, noLayers: s.noLayers}
}

// get returns the latest scan, and makes the first.
func (v *hostView) get(ctx context.Context, l *local) (_ *host, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.latest == nil {
		err = v.scan(ctx, l)
	}
	return v.latest, err
}

func (v *hostView) scan(ctx context.Context, l *local) (err error) {
	h := &host{root: l.hostRoot, links: map[string]string{}, hidden: map[string]bool{}}
	for _, name := range hostfs.Folders {
		if target, err := os.Readlink(filepath.Join(h.root, name)); err == nil {
			h.links[name] = target
		} else if info, err := os.Stat(filepath.Join(h.root, name)); err == nil && info.IsDir() {
			h.folders = append(h.folders, name)
		}
	}
	if h.state, err = l.scanner.Scan(ctx, h.folders, v.view); err != nil {
		return err
	}
	for _, name := range h.state.Hidden {
		h.hidden[filepath.Join(h.root, name)] = true
	}
	if v.latest != nil && v.latest.state.Fingerprint != h.state.Fingerprint || v.latest == nil && h.state.Edited {
		slog.Warn("the host's system folders have changed", "newest", h.state.Newest)
	}
	h.id, v.latest = sum(h.state.Fingerprint, h.state.Hidden), h
	return nil
}

// RefreshHost makes the image "host" that is returned from now on what the host's folders are now.
// It is cheap unless they have changed.
func (s *Store) RefreshHost(ctx context.Context) error {
	s.host.mu.Lock()
	defer s.host.mu.Unlock()
	if s.host.latest == nil || !s.scanner.Stale(s.host.latest.state) {
		return nil
	}
	return s.host.scan(ctx, s.local)
}

// CheckHost returns ErrHostChanged if img lies above the host's folders, and they have been touched
// since it was made. What ran on it may then have seen either version.
func (s *Store) CheckHost(ctx context.Context, img *Image) error {
	if img.host == nil {
		return nil
	}
	if err := s.RefreshHost(ctx); err != nil {
		return err
	}
	now, err := s.host.get(ctx, s.local)
	if err == nil && now.state.Stamp != img.host.state.Stamp {
		return fmt.Errorf("%w, most recently at %s", ErrHostChanged, now.state.Newest)
	}
	return err
}
