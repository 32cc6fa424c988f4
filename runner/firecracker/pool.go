package firecracker

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
)

// maxSpares bounds the monitors that wait for a restore.
const maxSpares = 16

// pool starts monitors, and copies their disks, ahead of need.
type pool struct {
	start func(ctx context.Context, snapshot string) (*vmm, error)

	mu     sync.Mutex
	spares []*spare
	// running counts the clones in use, and peak is the most that there have been.
	running, peak int
	closed        bool
}

// spare is a monitor that is being started until ready closes. vmm is nil if that failed.
type spare struct {
	snapshot string
	ready    chan struct{}
	vmm      *vmm
}

// take returns the oldest spare, preferring one with the snapshot's disk, or nil if there is none.
func (p *pool) take(ctx context.Context, snapshot string) *vmm {
	p.mu.Lock()
	if len(p.spares) == 0 {
		p.mu.Unlock()
		return nil
	}
	i := max(0, slices.IndexFunc(p.spares, func(s *spare) bool { return s.snapshot == snapshot }))
	s := p.spares[i]
	p.spares = slices.Delete(p.spares, i, i+1)
	p.mu.Unlock()
	select {
	case <-s.ready:
		return s.vmm
	case <-ctx.Done():
		p.mu.Lock()
		defer p.mu.Unlock()
		p.spares = append(p.spares, s)
		return nil
	}
}

// replace notes a new clone of the snapshot, and returns a function to call when it has stopped.
// A spare is started then, and also now if there is a core to do it without slowing a clone.
func (p *pool) replace(snapshot string) (stopped func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running++
	p.peak = max(p.peak, p.running)
	if p.running < runtime.NumCPU() {
		p.add(snapshot)
	}
	return sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.running--
		p.add(snapshot)
	})
}

// add starts a spare, unless there are as many as have ever been needed at once.
func (p *pool) add(snapshot string) {
	if p.closed || len(p.spares) >= min(p.peak, maxSpares) {
		return
	}
	s := &spare{snapshot: snapshot, ready: make(chan struct{})}
	p.spares = append(p.spares, s)
	go func() {
		defer close(s.ready)
		s.vmm, _ = p.start(context.Background(), snapshot) // A restore meets the same failure, and reports it.
	}()
}

func (p *pool) close() (err error) {
	p.mu.Lock()
	spares := p.spares
	p.spares, p.closed = nil, true
	p.mu.Unlock()
	for _, s := range spares {
		if <-s.ready; s.vmm != nil {
			_, cleanup := s.vmm.stop()
			err = errors.Join(err, cleanup)
		}
	}
	return err
}
