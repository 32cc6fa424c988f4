// Package capacity decides when an episode or a program may run on this host.
package capacity

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/reprise/reprise/internal/hostlimit"
)

const (
	// When hundreds of replies arrive together, working on all of them at once takes twice the CPU.
	// So at most burstsPerCore grants for each core are in their first burstTime of work. One that
	// works for longer may well be asleep, and no longer holds back the rest. While the host is crowded
	// it is more likely waiting for a CPU, and its burst goes on, for up to longestBurst.
	burstsPerCore = 3
	burstTime     = 100 * time.Millisecond
	longestBurst  = 5 * burstTime
	// The default number of episodes that call a model is the greater of these.
	minModelEpisodes, modelEpisodesPerCore = 32, 4
	// maxParked bounds the episodes that wait for a person without a slot. Each may hold a sandbox.
	maxParked = 64
)

// Need is an amount of a host: CPUs, and bytes of memory.
type Need struct {
	CPUs   int
	Memory int64
}

// Config bounds what runs at once.
type Config struct {
	// CPUs and Memory are what the needs may add up to. Zero means what this process may use of the
	// host, but if both are zero and Episodes is not, Episodes holds whatever the needs.
	CPUs   int
	Memory int64
	// Episodes is --concurrency: the most grants that work at once, and the most slots. Zero means
	// as many as there is room for.
	Episodes int
}

// A resource is one of the things that a Capacity counts.
type resource int

const (
	// An episode of a run holds one slot from its start to its end, even while it is paused.
	scriptedSlots resource = iota
	modelSlots
	// A grant that works holds its CPUs, counts as one that is working, and at first as a burst.
	cpus
	working
	bursts
	memory
	parked
	resources
)

type amounts [resources]int64

// Capacity shares out one host among all that runs sandboxes in a process: a worker's episodes and
// every route of the service. It is safe for concurrent use, and needs no teardown.
//
// Grants are made in the order in which they were asked for, except that those that resume go
// before those that yield, and those before new ones. What a grant waits for goes to no later one, so small needs cannot starve a
// large one. A later one that does not need the missing resource goes ahead, and that rules out
// deadlock: CPUs are held only by grants that are working, so a paused grant that has kept its
// memory can always resume, finish, and give the memory back.
type Capacity struct {
	total amounts
	// modelSlot is the slot of an episode that calls a model. Under Config.Episodes there is one kind.
	modelSlot resource
	// countOnly says that needs are ignored.
	countOnly bool
	// available returns the memory that the host and the cgroups above this process have left, whoever uses the rest.
	available func() int64
	// crowded reports whether threads are queueing for the host's CPUs.
	crowded func() bool
	// reserved counts the memory of Reserve, up to the same total.
	reserved *semaphore.Weighted

	mu    sync.Mutex
	used  amounts
	queue []*Grant
}

// New returns a Capacity of which nothing is in use.
func New(config Config) *Capacity {
	cores, host := hostlimit.This.Cores(), hostlimit.This.Memory()
	c := &Capacity{
		modelSlot: modelSlots,
		countOnly: config.Episodes > 0 && config.CPUs == 0 && config.Memory == 0,
		available: host.Available,
		crowded:   hostIsCrowded,
	}
	// One CPU more than there are cores fills the gaps in which sandboxes start and stop.
	c.total[cpus] = int64(cmp.Or(config.CPUs, cores+1))
	c.total[memory] = cmp.Or(config.Memory, host.ForSandboxes())
	c.reserved = semaphore.NewWeighted(c.total[memory])
	c.total[scriptedSlots], c.total[modelSlots] = c.total[cpus], int64(max(minModelEpisodes, modelEpisodesPerCore*cores))
	c.total[working], c.total[bursts], c.total[parked] = math.MaxInt64, int64(burstsPerCore*cores), maxParked
	if n := int64(config.Episodes); n > 0 {
		c.modelSlot, c.total[scriptedSlots], c.total[working] = scriptedSlots, n, n
	}
	return c
}

// Admit waits for room for a need, or returns ctx's error. A need that is too large for the host
// runs alone. While the grant is paused it does not count against Config.Episodes, so that clients
// that keep episodes open cannot shut out other requests.
func (c *Capacity) Admit(ctx context.Context, need Need) (*Grant, error) {
	return c.admit(ctx, c.fit(need))
}

// AdmitEpisode is Admit for an episode of a run, which also takes a slot and keeps it while it is
// paused. The slots thus bound the requests that a model gets at once.
func (c *Capacity) AdmitEpisode(ctx context.Context, need Need, callsModel bool) (*Grant, error) {
	want := c.fit(need)
	want[c.slot(callsModel)] = 1
	return c.admit(ctx, want)
}

func (c *Capacity) admit(ctx context.Context, need amounts) (*Grant, error) {
	g := &Grant{capacity: c, need: need, rank: rankNew}
	if _, err := g.Resume(ctx); err != nil {
		return nil, err
	}
	return g, nil
}

func (c *Capacity) slot(callsModel bool) resource {
	if callsModel {
		return c.modelSlot
	}
	return scriptedSlots
}

// fit returns what a grant for the need holds while it works, cut down to what there is.
func (c *Capacity) fit(need Need) amounts {
	want := amounts{working: 1, bursts: 1}
	if !c.countOnly {
		want[cpus], want[memory] = min(int64(need.CPUs), c.total[cpus]), min(need.Memory, c.total[memory])
	}
	return want
}

// Reserve waits, in order, until sandboxes that stay open between a client's requests may take so
// many more bytes, at most Memory. The caller gives them back with Unreserve.
//
// Reservations wait only for one another. A client may keep an episode open for as long as it likes,
// and most use a small part of their limit, so as grants they would shut out all scoring on a host that
// is nearly empty. Admit still asks the host what is really free.
func (c *Capacity) Reserve(ctx context.Context, bytes int64) error {
	if bytes == 0 {
		return nil // It need not queue.
	}
	return c.reserved.Acquire(ctx, bytes)
}

// Unreserve gives back bytes of Reserve.
func (c *Capacity) Unreserve(bytes int64) { c.reserved.Release(bytes) }

// Memory returns the bytes that there are to share out.
func (c *Capacity) Memory() int64 { return c.total[memory] }

// Slots returns how many episodes of a run can be under way at once, whatever they need.
func (c *Capacity) Slots(callsModel bool) int { return int(c.total[c.slot(callsModel)]) }

// Width returns how many scripted episodes with this need can run at once.
func (c *Capacity) Width(need Need) int {
	width := c.total[scriptedSlots]
	for r, amount := range c.fit(need) {
		if amount > 0 && resource(r) != bursts {
			width = min(width, c.total[r]/amount)
		}
	}
	return int(width)
}

// Usage is the state of a Capacity at one moment.
type Usage struct {
	// Total and Held are zero if needs are ignored.
	Total, Held Need
	// Working counts the grants that are not paused, and Waiting those that wait to start or resume.
	Working, Waiting int
}

// Usage returns what is in use now.
func (c *Capacity) Usage() Usage {
	c.mu.Lock()
	defer c.mu.Unlock()
	usage := Usage{Held: Need{int(c.used[cpus]), c.used[memory]}, Working: int(c.used[working]), Waiting: len(c.queue)}
	if !c.countOnly {
		usage.Total = Need{int(c.total[cpus]), c.total[memory]}
	}
	return usage
}

// update applies a change under the lock, and then starts the waiting grants that now have room.
func (c *Capacity) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	var awaited [resources]bool
	// Every grant needs a burst and counts as working, so none can start once either is awaited.
	for i := 0; i < len(c.queue) && !awaited[working] && !awaited[bursts]; i++ {
		if g := c.queue[i]; c.hasRoom(g, &awaited) {
			g.start()
			i--
		}
	}
}

// hasRoom reports whether g can start. If not, it marks what g waits for as awaited.
func (c *Capacity) hasRoom(g *Grant, awaited *[resources]bool) bool {
	room := true
	for r := range resources {
		lacks, isSlot := g.need[r]-g.held[r], r <= modelSlots
		// The episodes in the slots may be waiting for the memory that a parked one holds.
		if lacks <= 0 || isSlot && g.held[memory] > 0 {
			continue
		}
		// With no memory in use the host is not asked, as no release would bring on another look.
		if awaited[r] || lacks > c.total[r]-c.used[r] || r == memory && room && c.used[r] > 0 && c.available() < lacks {
			awaited[r], room = true, false
		}
		// A slot may take as long as a model does, so nothing else is kept for a grant that has none.
		if isSlot && !room {
			break
		}
	}
	return room
}
