// Package downloads stores the HTTP responses that sandboxes were given, so that later ones get the
// same bytes without a network. Its layout is a stored format:
//
//	set.json                              the set's id
//	entries/PHASE/HOST/PORT/KEY.json      one response: its status, headers and the digest of its body
//	bodies/AB/ABCD…                       one body, under its SHA-256
package downloads

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/reprise/reprise/internal/blob"
)

const (
	formatVersion = 1
	markerKey     = "set.json"
)

// Set is the recorded downloads in one folder or bucket. Any number of processes may read it and add to
// it at once. A body is stored before the entry that names it and each appears whole, so a writer that is
// killed leaves at most a body that nothing uses. The first entry for a key stays.
//
// A Set is safe for concurrent use, and holds nothing to close.
type Set struct {
	location, id string
	store        blob.Store
	// scratch is a local folder for bodies that are being received, and for copies of a bucket's.
	scratch string
	opened  time.Time

	// verified maps a body's digest to the fileVersion that was found to have it, and checks joins
	// the callers that want to know.
	verified sync.Map
	checks   singleflight.Group
	// found holds the prefixes under which there are entries.
	found sync.Map

	mu      sync.Mutex
	fault   error
	faultAt time.Time
}

type marker struct {
	Version int    `json:"format_version"`
	ID      string `json:"id"`
}

// Open returns the set at a folder or bucket. With an id, it must be that set. Without one, an empty set
// is made if there is none. scratch is a local folder, which is made when it is first needed.
func Open(ctx context.Context, location, id, scratch string) (*Set, error) {
	store, err := blob.Open(ctx, location)
	if err != nil {
		return nil, fmt.Errorf("--downloads %w", err)
	}
	s := &Set{location: location, store: store, scratch: scratch, opened: time.Now()}
	data, err := store.ReadFile(ctx, markerKey)
	if errors.Is(err, fs.ErrNotExist) && id == "" {
		data, _ = json.Marshal(marker{formatVersion, strings.ToLower(rand.Text()[:16])})
		if err = store.Create(ctx, markerKey, append(data, '\n')); errors.Is(err, fs.ErrExist) {
			data, err = store.ReadFile(ctx, markerKey)
		}
	}
	var m marker
	switch {
	case errors.Is(err, fs.ErrNotExist) && id != "":
		return nil, fmt.Errorf("--downloads %s has no %s on this host: workers need a bucket, or a folder that they all see under that name", location, markerKey)
	case err != nil:
		return nil, fmt.Errorf("--downloads %s: %w", location, err)
	case json.Unmarshal(data, &m) != nil || m.Version < 1 || m.ID == "":
		return nil, fmt.Errorf("%s is damaged, or is not from reprise", blob.Join(location, markerKey))
	case m.Version > formatVersion:
		return nil, fmt.Errorf("%s has format version %d, and this reprise reads up to %d; upgrade it", blob.Join(location, markerKey), m.Version, formatVersion)
	case id != "" && m.ID != id:
		return nil, fmt.Errorf("--downloads %s held the set %s when the run began, and now holds %s: put that one back, or choose another --out", location, id, m.ID)
	}
	s.id = m.ID
	return s, nil
}

// ID is chosen when the set is made, and is the same in every copy of it.
func (s *Set) ID() string { return s.id }

// Summary identifies what a set holds at one moment.
type Summary struct {
	Location string `json:"location"`
	ID       string `json:"id"`
	Entries  int    `json:"entries"`
	// Digest covers each entry's key, status, headers and body.
	Digest string `json:"digest"`
}

// Summarize reads every entry of a phase, or of all if phase is empty. It fails on one that is damaged.
func (s *Set) Summarize(ctx context.Context, phase string) (Summary, error) {
	listed, err := s.store.List(ctx, strings.TrimSuffix(entriesPrefix+phase, "/")+"/")
	if err != nil {
		return Summary{}, err
	}
	sums := make([][sha256.Size]byte, len(listed))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	count := 0
	for _, object := range listed {
		if !entryName.MatchString(object.Key) { // Such as a file manager's or an editor's own.
			continue
		}
		sum := &sums[count]
		count++
		group.Go(func() error {
			entry, err := s.read(ctx, object.Key)
			if entry != nil {
				entry.Recorded = time.Time{}
				*sum = entry.sum(object.Key)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return Summary{}, err
	}
	hash := sha256.New()
	for _, sum := range sums[:count] {
		hash.Write(sum[:])
	}
	return Summary{Location: s.location, ID: s.id, Entries: count, Digest: fmt.Sprintf("sha256:%x", hash.Sum(nil))}, nil
}

// Fault returns the latest failure to read or write the set, if it came after the given time. What a
// sandbox did meanwhile may be the result of that failure, and must not be scored.
func (s *Set) Fault(since time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faultAt.Before(since) {
		return nil
	}
	return s.fault
}

// failed notes an error as the set's Fault, unless it comes of the caller giving up, and returns it.
func (s *Set) failed(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault, s.faultAt = fmt.Errorf("the recorded downloads: %w", err), time.Now()
	return s.fault
}
