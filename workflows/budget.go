package workflows

import (
	"context"
	"slices"
	"sync"
)

// need is an amount of a host.
type need struct {
	cpus   int
	memory int64
}

// budget shares out a worker's CPUs and memory. A nil one has no bounds.
type budget struct {
	total need
	// free returns the memory that the host has left, whoever uses the rest.
	free func() int64

	mu   sync.Mutex
	used need
	// queue has the episodes that are under way first, and otherwise the oldest.
	queue []*claim
}

type claim struct {
	need
	underWay bool
	granted  chan struct{}
}

// fit cuts a need down to the budget, so that an episode that is too large runs alone.
func (b *budget) fit(n need) need {
	return need{min(n.cpus, b.total.cpus), min(n.memory, b.total.memory)}
}

// width is how many episodes of one size can run at once, up to most.
func (b *budget) width(n need, most int) int {
	if b == nil {
		return most
	}
	n = b.fit(n)
	return int(min(int64(most), int64(b.total.cpus/max(n.cpus, 1)), b.total.memory/max(n.memory, 1)))
}

// take waits for room. It takes none, and returns false, if ctx ends first.
func (b *budget) take(ctx context.Context, n need, underWay bool) bool {
	if b == nil {
		return true
	}
	c := &claim{b.fit(n), underWay, make(chan struct{})}
	b.change(func() {
		place := slices.IndexFunc(b.queue, func(other *claim) bool { return underWay && !other.underWay })
		if place < 0 {
			place = len(b.queue)
		}
		b.queue = slices.Insert(b.queue, place, c)
	})
	select {
	case <-c.granted:
		return true
	case <-ctx.Done():
	}
	place := -1
	b.change(func() {
		if place = slices.Index(b.queue, c); place >= 0 {
			b.queue = slices.Delete(b.queue, place, place+1)
		}
	})
	return place < 0
}

func (b *budget) give(n need) {
	if b != nil {
		n = b.fit(n)
		b.change(func() { b.used = need{b.used.cpus - n.cpus, b.used.memory - n.memory} })
	}
}

// change applies an edit, and then grants what it can. What a claim waits for goes to no later
// one, so small episodes cannot starve a large one.
func (b *budget) change(edit func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit()
	var cpusAwaited, memoryAwaited bool
	b.queue = slices.DeleteFunc(b.queue, func(c *claim) bool {
		cpusAwaited = cpusAwaited || b.used.cpus+c.cpus > b.total.cpus
		// With none in use, no episode would end and bring on another look at the host.
		memoryAwaited = memoryAwaited || b.used.memory+c.memory > b.total.memory ||
			!cpusAwaited && c.memory > 0 && b.used.memory > 0 && b.free() < c.memory
		if cpusAwaited || memoryAwaited && c.memory > 0 {
			return false
		}
		b.used = need{b.used.cpus + c.cpus, b.used.memory + c.memory}
		close(c.granted)
		return true
	})
}

func (b *budget) inUse() need {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
