package runner

import (
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/snapshots"
)

// idleLife is how long a machine waits for the next sandbox of its group.
const idleLife = 10 * time.Second

// maxIdle is how many machines may be idle at once.
func maxIdle() int { return 2*runtime.GOMAXPROCS(0) + 2 }

// machineKey is the same for machines that can take each other's place. A machine holds the folders
// of its image, so it cannot serve once those have been deleted and made again.
type machineKey struct {
	group, key, id string
	files          snapshots.Witness
}

// idleMachines holds the machines whose guests have cleared their last sandbox away. It makes none ahead of
// need. A machine leaves by take, or is stopped: after idleLife, to make room for a newer one, or by close.
type idleMachines struct {
	// unstopped counts the machines that were put, and have been neither taken nor stopped.
	unstopped sync.WaitGroup

	mu sync.Mutex
	// machines has the oldest first.
	machines []*idleMachine
	closed   bool
	// err is the first failure to clean up after one.
	err error
}

type idleMachine struct {
	key     machineKey
	machine Machine
	served  int
	expiry  *time.Timer
}

// put takes a machine over, and reports false once it is closed.
func (p *idleMachines) put(key machineKey, machine Machine, served int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return false
	}
	if len(p.machines) >= maxIdle() {
		p.evict(p.machines[0])
	}
	m := &idleMachine{key: key, machine: machine, served: served}
	m.expiry = time.AfterFunc(idleLife, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.evict(m)
	})
	p.machines = append(p.machines, m)
	p.unstopped.Add(1)
	return true
}

// take returns the newest machine with that key, or nil, and the number of sandboxes that it has served.
func (p *idleMachines) take(key machineKey) (Machine, int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, m := range slices.Backward(p.machines) {
		if m.key == key {
			p.remove(m)
			p.unstopped.Done()
			return m.machine, m.served
		}
	}
	return nil, 0
}

// remove reports whether the machine was still idle. The caller holds mu.
func (p *idleMachines) remove(m *idleMachine) bool {
	i := slices.Index(p.machines, m)
	if i >= 0 {
		m.expiry.Stop()
		p.machines = slices.Delete(p.machines, i, i+1)
	}
	return i >= 0
}

// evict stops a machine in the background, if it is still idle. The caller holds mu.
func (p *idleMachines) evict(m *idleMachine) {
	if !p.remove(m) {
		return
	}
	go func() {
		defer p.unstopped.Done()
		_, err := m.machine.Stop()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.err == nil {
			p.err = err
		}
	}()
}

// close returns when all have stopped.
func (p *idleMachines) close() error {
	p.mu.Lock()
	for p.closed = true; len(p.machines) > 0; {
		p.evict(p.machines[0])
	}
	p.mu.Unlock()
	p.unstopped.Wait()
	return p.err
}
