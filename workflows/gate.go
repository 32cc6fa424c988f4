package workflows

import (
	"context"
	"sync"

	"go.temporal.io/sdk/worker"
)

// gateWidth is how many batches a worker asks for, or holds, beyond those whose episodes have all started.
const gateWidth = 2

// gate admits batches as the worker runs out of episodes to start. A fixed number of batches would
// not do: a batch may be down to one slow episode, or have hundreds waiting.
type gate struct {
	mu sync.Mutex
	// held counts the permits that are out, less the running batches that have nothing left to start.
	held    int
	changed chan struct{}
}

func newGate() *gate { return &gate{changed: make(chan struct{})} }

func (g *gate) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.held += n
	close(g.changed)
	g.changed = make(chan struct{})
}

// take returns a permit, or else a channel that is closed when it is worth asking again.
func (g *gate) take() (*worker.SlotPermit, <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.held >= gateWidth {
		return nil, g.changed
	}
	g.held++
	return &worker.SlotPermit{}, nil
}

func (g *gate) ReserveSlot(ctx context.Context, _ worker.SlotReservationInfo) (*worker.SlotPermit, error) {
	for {
		permit, changed := g.take()
		if permit != nil {
			return permit, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (g *gate) TryReserveSlot(worker.SlotReservationInfo) *worker.SlotPermit {
	permit, _ := g.take()
	return permit
}

func (g *gate) ReleaseSlot(worker.SlotReleaseInfo) { g.add(-1) }
func (*gate) MarkSlotUsed(worker.SlotMarkUsedInfo) {}
func (*gate) MaxSlots() int                        { return 0 }
