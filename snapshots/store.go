// Package snapshots keeps what sandboxes start from: images, their unpacked trees and disks, and
// snapshots. Each is built once however many goroutines, processes or hosts ask for it.
package snapshots

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/fetch"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/memo"
	"github.com/reprise/reprise/snapshots/hostfs"
	"github.com/reprise/reprise/snapshots/internal/cache"
)

// defaultLimit is the size to which the store is cut back after a build.
const defaultLimit = 50 << 30

// Kinds of entry in the store.
const (
	kindSnapshot   = "snapshot"
	kindCheckpoint = "checkpoint"
	kindMerged     = "merged"
	kindImage      = "image"
	kindLayer      = "layer"
	kindTree       = "tree"
	kindDisk       = "disk"
)

// Store is a cache of images and snapshots on this host. Many goroutines and processes may use one
// folder at once. What a Store has returned stays in place until it is released or the Store closed.
// If someone deletes the folder all the same, the Store builds again what it is next asked for.
type Store struct {
	*local
	// remote is nil for a view that shares nothing.
	remote Remote
	// What a key or a reference comes to depends on the remote, so each view remembers its own.
	objects memo.Map[string, cache.Ref]
	images  memo.Map[string, *Image]
	host    *hostView
	// whole is set for a view from Manifests.
	whole *Store
	// noLayers is set for a view from WithoutPulls.
	noLayers bool
}

// local is what the views of a Store have in common.
type local struct {
	dir   string
	cache *cache.Cache
	limit int64
	// id is random, and sets this Store's merged entries apart from those of others.
	id string
	// hostRoot is the folder that the image "host" is a view of, and scanner reads it. No view shows
	// ownHidden: this process's working and home folders, and the store.
	hostRoot  string
	scanner   *hostfs.Scanner
	ownHidden []string

	registries fetch.Client
	// served holds the last reference that each registry has served a manifest for.
	served sync.Map

	trees memo.Map[string, Tree]
	disks memo.Map[string, Disks]
	// verified maps each cache.Ref whose digest this process has checked, or that it has merged, to its Witness.
	verified sync.Map
	// discarded maps a key's digest to the ID of a snapshot that a remote must not supply again.
	discarded sync.Map
	uses      uses
	// untrimmed counts the bytes that trimAfter has been told of since the last trim.
	untrimmed atomic.Int64

	mu sync.Mutex
	// holds gives the keys under which each snapshot was returned, until they are released, and its pins.
	// Only a pin has a value.
	holds map[cache.Ref]map[string]*Snapshot
}

// DefaultDir returns $REPRISE_CACHE, or else "reprise" in the user's cache folder. If the user has
// none or cannot write there, it returns a temporary folder that is the same each time.
func DefaultDir() string {
	if dir := os.Getenv("REPRISE_CACHE"); dir != "" {
		return dir
	}
	dir, err := os.UserCacheDir()
	dir = filepath.Join(dir, "reprise")
	if err == nil && canWrite(dir) {
		return dir
	}
	if temp, err := lease.TempDir("reprise-cache"); err == nil {
		return temp
	}
	return dir
}

// canWrite reports whether this user may write in a folder, or make it.
func canWrite(dir string) bool {
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	if errors.Is(err, unix.ENOENT) && dir != filepath.Dir(dir) {
		return canWrite(filepath.Dir(dir))
	}
	return err == nil
}

// Open opens the store in dir, which it makes if need be and closes to other users. After each
// build the store is cut back to $REPRISE_CACHE_LIMIT, by default 50 GiB.
func Open(dir string) (*Store, error) {
	l := &local{dir: dir, id: rand.Text(), limit: defaultLimit, hostRoot: "/", holds: map[cache.Ref]map[string]*Snapshot{}}
	var err error
	if text := os.Getenv("REPRISE_CACHE_LIMIT"); text != "" {
		if l.limit, err = units.RAMInBytes(text); err != nil {
			return nil, fmt.Errorf("REPRISE_CACHE_LIMIT: %q is not a size such as 20G", text)
		}
	}
	if l.cache, err = cache.Open(dir); err != nil {
		return nil, fmt.Errorf("opening the snapshot cache: %w", err)
	}
	view := hostfs.NewView().Hiding(dir).HidingSecrets()
	hostname, _ := os.Hostname() // A home folder, and so the store, may be shared between hosts.
	l.scanner, l.ownHidden = hostfs.NewScanner(l.hostRoot, filepath.Join(dir, "host-files-"+sum(hostname)[:12])), view.Hidden
	return &Store{local: l, host: &hostView{view: view}}, nil
}

// Dir returns the store's folder, which no other user and no sandbox can read.
func (s *Store) Dir() string { return s.dir }

// Close lets what this Store and its views returned be collected. Stop sandboxes first.
func (s *Store) Close() error {
	s.removeOwnMerged()
	return errors.Join(s.scanner.Close(), s.cache.Close())
}

// trim applies the size limit. A failure does not spoil the build that came before; GC reports it.
func (l *local) trim() {
	l.untrimmed.Store(0)
	l.releaseIdle()
	_, _ = l.collect(l.limit)
}

// trimAfter is trim for entries that come with each fork. A trim lists the whole store, so it waits until
// they have added a hundredth of the limit.
func (l *local) trimAfter(size int64) {
	if l.untrimmed.Add(size) > l.limit/100 {
		l.trim()
	}
}

// derived returns the folder of an entry that follows from its name alone, which fill makes if need be.
func (l *local) derived(ctx context.Context, ref cache.Ref, label string, fill func(dir string) error) (string, error) {
	unlock, err := l.cache.Lock(ctx, ref.Kind+"-"+ref.Name)
	if err != nil {
		return "", err
	}
	defer unlock()
	if ok, err := l.cache.Hold(ref); err != nil {
		return "", err
	} else if ok && l.cache.Unchanged(ref) {
		return l.cache.Path(ref), nil
	}
	if err := l.cache.Evict(ref); err != nil {
		return "", err
	}
	draft, err := l.cache.Draft()
	if err != nil {
		return "", err
	}
	defer draft.Close()
	if err := fill(draft.Dir); err != nil {
		return "", err
	}
	defer l.trim()
	return l.cache.Path(ref), draft.Publish(ref, label)
}

// sum returns a hexadecimal digest of strings, numbers and slices of them.
func sum(parts ...any) string {
	h := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(h, "%q\n", part)
	}
	return hex.EncodeToString(h.Sum(nil))
}
