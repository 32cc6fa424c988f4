package snapshots

import (
	"context"
	"math"
	"strings"
	"sync"

	"github.com/reprise/reprise/snapshots/internal/cache"
)

// uses lets a process work through more images than its store has room for. Otherwise all that a Store has
// returned stays until it is closed.
//
// It knows only of entries that come back with the same bytes: pulled layers, trees and disks. What a RUN
// wrote and a snapshot of memory always stay, since a task's later attempts must start from the same ones.
// An entry is idle once all the uses that were under way when it was last touched have ended.
type uses struct {
	mu sync.Mutex
	// clock counts the uses that have begun, and active holds the numbers of those under way.
	clock  int64
	active map[int64]bool
	// touched holds the clock at each entry's last touch, or forever.
	touched map[cache.Ref]int64
}

// forever is for an entry that was touched outside any use, and so has no known end.
const forever = math.MaxInt64

type inUse struct{}

// Use begins a piece of work, such as an episode, that needs nothing of what it is given under the returned
// context once it has called end. A store that is over its limit may then collect that.
func (s *Store) Use(ctx context.Context) (_ context.Context, end func()) {
	u := &s.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.active == nil {
		u.active = map[int64]bool{}
	}
	u.clock++
	number := u.clock
	u.active[number] = true
	return context.WithValue(ctx, inUse{}, true), func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.active, number)
	}
}

// Touch keeps the trees and disks that a Witness covers in place, for the length of the context's Use if it has one.
func (s *Store) Touch(ctx context.Context, w Witness) {
	for _, kind := range []string{kindTree, kindDisk} {
		folder, _, _ := strings.Cut(s.cache.Path(cache.Ref{Kind: kind, Name: "\x00"}), "\x00")
		for _, rest := range strings.Split(string(w), " "+folder)[1:] {
			name, _, _ := strings.Cut(rest, "/")
			s.touch(ctx, cache.Ref{Kind: kind, Name: name})
		}
	}
}

// touchLayers is Touch for layers that were pulled or imported.
func (l *local) touchLayers(ctx context.Context, digests ...string) {
	for _, digest := range digests {
		l.touch(ctx, cache.Ref{Kind: kindLayer, Name: digest})
	}
}

func (l *local) touch(ctx context.Context, ref cache.Ref) {
	u := &l.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	last, held := u.touched[ref]
	if !held {
		_, _ = l.cache.Hold(ref) // If it has just been collected, its Witness says so.
	}
	if u.touched == nil {
		u.touched = map[cache.Ref]int64{}
	}
	if u.touched[ref] = max(last, u.clock); ctx.Value(inUse{}) == nil {
		u.touched[ref] = forever
	}
}

// releaseIdle lets the idle entries be collected.
func (l *local) releaseIdle() {
	u := &l.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	oldest := u.clock + 1
	for number := range u.active {
		oldest = min(oldest, number)
	}
	for ref, last := range u.touched {
		if last < oldest {
			l.cache.Release(ref)
			delete(u.touched, ref)
		}
	}
}
