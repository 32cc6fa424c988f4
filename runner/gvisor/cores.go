package gvisor

import (
	"math/rand/v2"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/procfs"
)

// boundFor is how long a sandbox stays on one core. One that lasts longer is left to the host's scheduler,
// which alone knows which cores are free.
const boundFor = 2 * time.Second

// cores shares out the host's among machines with one CPU. Each system call and page fault of a guest passes from
// one of the host's threads to another and back, which costs least on one core. The zero value works.
type cores struct {
	mu sync.Mutex
	// busy counts the machines that serve a sandbox on each core.
	busy map[int]int
}

// claim returns the least busy of the allowed cores, and prefers the given one.
func (c *cores) claim(allowed *unix.CPUSet, preferred int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.busy == nil {
		c.busy = map[int]int{}
	}
	best := preferred
	for core, left := 0, allowed.Count(); left > 0; core++ {
		if allowed.IsSet(core) {
			if left--; c.busy[core] < c.busy[best] {
				best = core
			}
		}
	}
	c.busy[best]++
	return best
}

func (c *cores) release(core int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.busy[core]--
}

// binding keeps one machine's threads on one core for the first boundFor of each sandbox. A nil one does nothing.
type binding struct {
	cores     *cores
	allowed   unix.CPUSet
	processes func() []string

	mu   sync.Mutex
	core int
	// claimed says that the machine counts as busy on the core, and bound that its threads are held to it.
	claimed, bound, ended bool
	timer                 *time.Timer
}

// bind claims a core for a machine that is about to start on it. Other processes of Reprise may be doing
// the same, so it chooses at random among the least busy. It returns nil if the cores are not known.
func (c *cores) bind(processes func() []string) *binding {
	b := &binding{cores: c, processes: processes, claimed: true, bound: true}
	if unix.SchedGetaffinity(0, &b.allowed) != nil {
		return nil
	}
	for skip := rand.IntN(b.allowed.Count()); skip > 0 || !b.allowed.IsSet(b.core); b.core++ {
		if b.allowed.IsSet(b.core) {
			skip--
		}
	}
	b.core = c.claim(&b.allowed, b.core)
	return b
}

// only returns the set of the machine's one core.
func (b *binding) only() *unix.CPUSet {
	set := new(unix.CPUSet)
	set.Set(b.core)
	return set
}

// resume begins a sandbox's time.
func (b *binding) resume() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ended {
		return
	}
	last := b.core
	if !b.claimed {
		b.core, b.claimed = b.cores.claim(&b.allowed, last), true
	}
	if !b.bound || b.core != last {
		b.move(b.only())
	}
	b.bound, b.timer = true, time.AfterFunc(boundFor, b.unbind)
}

func (b *binding) unbind() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.claimed {
		b.cores.release(b.core)
		b.claimed, b.bound = false, false
		b.move(&b.allowed)
	}
}

// rest gives the core up, and leaves the threads where they are.
func (b *binding) rest() {
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.timer != nil {
		b.timer.Stop()
	}
	if b.claimed {
		b.cores.release(b.core)
	}
	b.claimed = false
}

// end is rest for good. After it the machine's pids may be another's.
func (b *binding) end() {
	if b == nil {
		return
	}
	b.mu.Lock()
	b.ended = true
	b.mu.Unlock()
	b.rest()
}

// move sets the affinity of all threads. One that starts meanwhile may keep the old one, which only slows it.
func (b *binding) move(set *unix.CPUSet) {
	for _, process := range b.processes() {
		for thread := range procfs.ThreadIDs(process) {
			_ = unix.SchedSetaffinity(thread, set) // It may have exited.
		}
	}
}
