package container

import (
	"runtime"
	"sync"
)

// spares are machines of one template that were started ahead of need. None has run anything.
type spares struct {
	starting sync.WaitGroup

	mu    sync.Mutex
	ready []*machine
	// asked counts the calls of takeSpare, and count the spares that are ready or starting.
	asked, count int
}

// takeSpare returns the oldest spare, or nil, and starts others. A template that is used only once
// or twice gets none. The caller is a user of the template, so it is not stopped meanwhile.
func (t *template) takeSpare(b *Backend) (m *machine) {
	s := &t.spares
	s.mu.Lock()
	if len(s.ready) > 0 {
		m, s.ready, s.count = s.ready[0], s.ready[1:], s.count-1
	}
	s.asked++
	for ; s.count < min(s.asked-2, runtime.GOMAXPROCS(0)); s.count++ {
		s.starting.Go(func() {
			spare, err := startMachine(b, t)
			s.mu.Lock()
			defer s.mu.Unlock()
			if err != nil { // Whoever needs a machine will meet the error itself.
				s.count--
			} else {
				s.ready = append(s.ready, spare)
			}
		})
	}
	s.mu.Unlock()
	if m != nil && hungUp(m.link) {
		_, _ = m.Stop() // It held nothing of an episode's.
		return nil
	}
	return m
}

func (t *template) stopSpares() {
	t.spares.starting.Wait()
	for _, m := range t.spares.ready {
		_, _ = m.Stop() // Backend.Close removes whatever is left.
	}
	t.spares.ready = nil
}
