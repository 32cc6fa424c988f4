package runner

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"sync"

	"github.com/reprise/reprise/snapshots"
)

// A restore reads its whole chain. So a chain ends, and the next checkpoint is a base, once it has more than
// longChain links and they are together longChainGrowth times as large as its base. The bases of a state that
// keeps growing then lie ever further apart, and their space stays in proportion to what was written.
const longChain, longChainGrowth = 256, 2

// chainEnd is the stored state that a sandbox was last saved in, or else restored from. Its next checkpoint holds the
// changes to that, and is whole if there is none. The state is pinned, so it outlasts a Release or a Discard.
type chainEnd struct {
	// turn is held for the whole of a checkpoint.
	turn sync.Mutex
	// layer is the one that last holds, if this sandbox's guest sent it. turn guards it.
	layer sentLayer
	// unkept is the size of the links since the last that was kept. The next such makes them last too. turn guards it.
	unkept int64

	mu     sync.Mutex
	last   *snapshots.Snapshot
	unpin  func()
	closed bool
}

// moveTo makes last, which is held or nil, the end of the chain.
func (c *chainEnd) moveTo(store *snapshots.Store, last *snapshots.Snapshot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unpin != nil {
		defer c.unpin()
	}
	c.last, c.unpin = nil, nil
	if last != nil && !c.closed {
		c.last, c.unpin = last, store.Pin(last)
	}
}

func (c *chainEnd) close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.moveTo(nil, nil)
}

// links returns the chain that the next checkpoint is to extend, or none if that is to be a base.
func (c *chainEnd) links(ctx context.Context, store *snapshots.Store) ([]*snapshots.Snapshot, error) {
	c.mu.Lock()
	last := c.last
	c.mu.Unlock()
	if last == nil {
		return nil, nil
	}
	chain, err := store.Chain(ctx, last)
	if errors.Is(err, fs.ErrNotExist) {
		slog.Debug("a checkpoint is stored whole", "reason", err)
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if isTooLong(chain) {
		return nil, nil
	}
	return chain, nil
}

func isTooLong(chain []*snapshots.Snapshot) bool {
	var changes int64
	for _, link := range chain[1:] {
		changes += link.Size
	}
	return len(chain) > longChain && changes > longChainGrowth*chain[0].Size
}

// saveFunc writes a checkpoint into an empty folder.
type saveFunc = func(ctx context.Context, dir string) error

// extend takes a checkpoint, which put stores under key, and makes it the end of the sandbox's chain.
func (s *Sandbox) extend(key string, isKept bool, put func(saveFunc) (*snapshots.Snapshot, error)) (*Snapshot, error) {
	s.chain.turn.Lock()
	defer s.chain.turn.Unlock()
	store, saved := s.from.runner.store, false
	stored, err := put(func(ctx context.Context, dir string) (err error) {
		var chain []*snapshots.Snapshot
		if s.savesChanges() {
			if chain, err = s.chain.links(ctx, store); err != nil {
				return err
			}
		}
		saved = true
		if err := s.save(ctx, snapshots.Dirs(chain), dir); err != nil || len(chain) == 0 {
			return err
		}
		return chain[len(chain)-1].MarkChild(dir)
	})
	if err != nil {
		s.chain.layer = sentLayer{}
		if saved && s.from.KeepsMemory() { // The machine counts its changes from a state that was not stored.
			s.chain.moveTo(store, nil)
		}
		return nil, err
	}
	if saved { // Otherwise the name was not new.
		s.chain.moveTo(store, stored)
	}
	checkpoint := s.from.at(key, stored)
	if stored.IsBase() {
		s.chain.unkept = 0
	}
	if isKept {
		checkpoint.size, s.chain.unkept = stored.Size+s.chain.unkept, 0
	} else {
		s.chain.unkept += stored.Size
	}
	return checkpoint, nil
}

func (s *Sandbox) savesChanges() bool {
	_, freezesChanges := s.machine.(ChangeFreezer)
	return freezesChanges || !s.from.KeepsMemory()
}

// wholeDir returns the folder of the snapshot's whole state, which a chain has once it is merged.
func (s *Snapshot) wholeDir(ctx context.Context) (string, error) {
	return s.runner.store.Merged(ctx, s.stored, func(ctx context.Context, chain []string, dir string) error {
		merge := mergeDisk
		if s.KeepsMemory() {
			merge = s.runner.backend.(Merger).Merge
		}
		if err := merge(ctx, chain, dir); err != nil {
			return fmt.Errorf("merging a chain of %d checkpoints: %w", len(chain), err)
		}
		return nil
	})
}
