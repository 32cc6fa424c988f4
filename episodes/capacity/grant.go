package capacity

import (
	"context"
	"slices"
	"time"
)

// Grant is what one episode or program holds of a Capacity. It is working when Admit returns it,
// may be paused and resumed any number of times, and must be released by whoever asked for it.
// Its methods are safe for concurrent use, and do nothing on a nil Grant or a released one.
type Grant struct {
	capacity *Capacity

	// The Capacity's mutex guards the rest.
	need, held amounts
	rank       rank
	// ready is not nil while the grant is in the queue, and is closed when it leaves.
	ready chan struct{}
	// burst ends the grant's burst.
	burst      *time.Timer
	burstBegan time.Time
}

// rank orders the queue.
type rank int

const (
	rankResuming rank = iota
	rankYielding
	rankNew
)

// Pause says that the episode waits for a model, a person or a client. It gives back the CPUs, and
// the memory too unless keepMemory says that the episode has a live sandbox.
func (g *Grant) Pause(keepMemory bool) { g.update(func() { g.pause(keepMemory) }) }

func (g *Grant) pause(keepMemory bool) {
	held := g.held
	held[cpus], held[working], held[bursts] = 0, 0, 0
	if !keepMemory {
		held[memory] = 0
	}
	g.hold(held)
}

// Park lets another episode have this one's slot until the next Resume, for a wait that may take
// hours. It does nothing if too many are parked already.
func (g *Grant) Park() {
	g.update(func() {
		if c, held := g.capacity, g.held; held[scriptedSlots]+held[modelSlots] > 0 && c.used[parked] < c.total[parked] {
			held[scriptedSlots], held[modelSlots], held[parked] = 0, 0, 1
			g.hold(held)
		}
	})
}

// Resume takes again what Pause and Park gave back, ahead of new admissions, and returns how long
// that took. If ctx ends first, it returns ctx's error and the grant stays paused.
func (g *Grant) Resume(ctx context.Context) (waited time.Duration, err error) {
	var ready chan struct{}
	began := time.Now()
	g.update(func() { ready = g.enqueue() })
	for ready != nil && err == nil {
		select {
		case <-ready:
		case <-ctx.Done():
		}
		g.update(func() {
			// The grant is still paused if ctx has ended, or if a concurrent Resume has given up.
			if ready = g.enqueue(); ready != nil && ctx.Err() != nil {
				g.dequeue()
				err = ctx.Err()
			}
		})
		waited = time.Since(began)
	}
	return waited, err
}

// Yield is for an episode that has had its model's last reply. It lets those that are resuming go first, since
// each of them has more replies to wait for, during which this one can have the CPUs.
func (g *Grant) Yield(ctx context.Context) error {
	g.update(func() {
		g.pause(true)
		g.rank = rankYielding
		g.enqueue()
	})
	_, err := g.Resume(ctx)
	return err
}

// Release gives back all that the grant holds, for good.
func (g *Grant) Release() {
	g.update(func() {
		g.need = amounts{}
		g.hold(amounts{})
		g.dequeue()
	})
}

func (g *Grant) update(change func()) {
	if g != nil {
		g.capacity.update(change)
	}
}

// enqueue puts a paused grant in the queue, unless it is there, and returns the channel that is
// closed when it leaves. It returns nil for a grant that is working or released.
func (g *Grant) enqueue() chan struct{} {
	if c := g.capacity; g.ready == nil && g.held[working] < g.need[working] {
		place := len(c.queue)
		if first := slices.IndexFunc(c.queue, func(other *Grant) bool { return other.rank > g.rank }); first >= 0 {
			place = first
		}
		c.queue, g.ready = slices.Insert(c.queue, place, g), make(chan struct{})
	}
	return g.ready
}

func (g *Grant) dequeue() {
	if c := g.capacity; g.ready != nil {
		place := slices.Index(c.queue, g)
		c.queue = slices.Delete(c.queue, place, place+1)
		close(g.ready)
		g.ready = nil
	}
}

// start takes a waiting grant out of the queue, and gives it all that it needs.
func (g *Grant) start() {
	g.dequeue()
	g.hold(g.need)
	g.rank, g.burstBegan = rankResuming, time.Now()
	g.burst = time.AfterFunc(burstTime, g.checkBurst)
}

// checkBurst ends the grant's burst, or else looks again later.
func (g *Grant) checkBurst() {
	crowded := g.capacity.crowded()
	g.update(func() {
		held := g.held
		if held[bursts] > 0 && crowded && time.Since(g.burstBegan) < longestBurst {
			g.burst.Reset(burstTime)
			return
		}
		held[bursts] = 0
		g.hold(held)
	})
}

// hold changes what the grant holds, and the Capacity's sums with it.
func (g *Grant) hold(held amounts) {
	if g.held[bursts] > held[bursts] {
		g.burst.Stop()
	}
	for r := range held {
		g.capacity.used[r] += held[r] - g.held[r]
	}
	g.held = held
}
