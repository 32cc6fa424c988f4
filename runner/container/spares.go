package container

import (
	"runtime"
	"sync"

	"github.com/reprise/reprise/runner/internal/wire"
)

// spares are machines of one template that were started ahead of need. None has run anything.
// A template that is used only once or twice gets none.
type spares struct {
	starting sync.WaitGroup

	mu    sync.Mutex
	ready []*machine
	// asked counts the calls of takeSpare, and count the spares that are ready or starting.
	asked, count int
}

// takeSpare returns the oldest spare, or nil, and starts new guests if too few are left. The caller
// is a user of the template, so it is not stopped meanwhile.
func (t *template) takeSpare(b *Backend) (m *machine) {
	s := &t.spares
	s.mu.Lock()
	if len(s.ready) > 0 {
		m, s.ready, s.count = s.ready[0], s.ready[1:], s.count-1
	}
	s.asked++
	for ; s.count < min(s.asked-2, runtime.GOMAXPROCS(0)); s.count++ {
		s.starting.Go(func() { s.add(startMachine(b, t)) })
	}
	s.mu.Unlock()
	if m != nil && (wire.HungUp(m.link, 0) || m.lostDisk()) {
		_, _ = m.Stop() // It held nothing of an episode's.
		return nil
	}
	return m
}

// reserve makes room for the next machine of a guest that has finished one. The caller calls add.
// There is room for all that a full worker runs at once, so that in a steady run no guest is started.
func (s *spares) reserve() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	room := s.asked > 2 && s.count < 3*runtime.GOMAXPROCS(0)+2
	if room {
		s.count++
	}
	return room
}

// add takes the outcome of starting a spare. Whoever needs a machine will meet an error itself.
func (s *spares) add(m *machine, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		s.count--
	} else {
		s.ready = append(s.ready, m)
	}
}

func (t *template) stopSpares() {
	t.spares.starting.Wait()
	for _, m := range t.spares.ready {
		_, _ = m.Stop() // Backend.Close removes whatever is left.
	}
	t.spares.ready = nil
}
