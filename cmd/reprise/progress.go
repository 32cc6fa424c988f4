package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes/store"
)

const barWidth = 20

// progress shows a run's counts: as a live bar on a terminal, else as a line every few seconds.
type progress struct {
	console *console
	total   int
	done    chan struct{}
	drawing sync.WaitGroup

	mu     sync.Mutex
	counts store.Counts
	// started and first are those of the first update, from which the rate is taken.
	started time.Time
	first   int
}

func startProgress(c *console, total int) *progress {
	p := &progress{console: c, total: total, done: make(chan struct{})}
	interval := 5 * time.Second
	if c.terminal {
		interval = 200 * time.Millisecond
	}
	p.drawing.Go(func() {
		for {
			select {
			case <-p.done:
				return
			case <-time.After(interval):
				p.draw(c.terminal)
			}
		}
	})
	return p
}

func (p *progress) update(counts store.Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.started.IsZero() {
		p.started, p.first = time.Now(), counts.Total()
	}
	p.counts = counts
}

func (p *progress) draw(live bool) {
	p.mu.Lock()
	counts, started, first := p.counts, p.started, p.first
	p.mu.Unlock()
	if started.IsZero() {
		return
	}
	done := min(counts.Total(), p.total)
	line := fmt.Sprintf("%d/%d episodes: %s", done, p.total, describeCounts(counts))
	if rate := float64(done-first) / time.Since(started).Seconds(); rate > 0 {
		line += fmt.Sprintf("; %.1f/s", rate)
		if done < p.total {
			line += fmt.Sprintf(", %s left", time.Duration(float64(p.total-done)/rate+1)*time.Second)
		}
	}
	if !live {
		p.console.println(line)
		return
	}
	filled := barWidth * done / p.total
	p.console.setStatus("[" + strings.Repeat("=", filled) + strings.Repeat(" ", barWidth-filled) + "] " + line)
}

// stop leaves the last counts as an ordinary line.
func (p *progress) stop() {
	close(p.done)
	p.drawing.Wait()
	if p.console.terminal {
		p.console.setStatus("")
	}
	p.draw(false)
}

func describeCounts(c store.Counts) string {
	return fmt.Sprintf("%d pass, %d fail, %d error", c.Pass, c.Fail, c.Error)
}
