//go:build fleet

package e2e

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// maxSoakGrowth is how much more memory a process may take over the whole soak than over its first quarter of episodes.
const maxSoakGrowth = 1.5

// soakWatch samples the soak once a second.
type soakWatch struct {
	faults *soakFaults
	run    *process
	stop   func()
	// counted has what each worker, dead or alive, was last seen to have committed.
	counted map[*process]int

	mu      sync.Mutex
	samples []soakSample
}

type soakSample struct {
	at        time.Time
	committed int
	// down and backAt are those of soakFaults.
	down   bool
	backAt time.Time
	// memory is in MiB: of the worker that is never killed, of the largest worker, and of the run command.
	memory [3]float64
}

func watchSoak(faults *soakFaults, run *process) *soakWatch {
	w := &soakWatch{faults: faults, run: run, counted: map[*process]int{}}
	ctx, cancel := context.WithCancel(run.Context())
	var sampler sync.WaitGroup
	w.sample()
	sampler.Go(func() {
		for ticks := time.Tick(time.Second); ctx.Err() == nil; <-ticks {
			w.sample()
		}
	})
	w.stop = func() { cancel(); sampler.Wait() }
	run.Cleanup(w.stop)
	return w
}

func (w *soakWatch) sample() {
	w.faults.mu.Lock()
	s, workers := soakSample{at: time.Now(), down: w.faults.down, backAt: w.faults.backAt}, w.faults.workers
	w.faults.mu.Unlock()
	s.memory[0], s.memory[2] = workers[0].residentMiB(), w.run.residentMiB()
	for _, worker := range workers {
		w.counted[worker] = max(w.counted[worker], worker.committedSoFar())
		s.memory[1] = max(s.memory[1], worker.residentMiB())
	}
	for _, count := range w.counted {
		s.committed += count
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.samples)%30 == 0 {
		w.run.Logf("%s %d episodes committed; MiB: %.0f", s.at.Format(time.TimeOnly), s.committed, s.memory)
	}
	w.samples = append(w.samples, s)
}

var episodesTotal = regexp.MustCompile(`(?m)^reprise_episodes_total\S* (.*)$`)

// committedSoFar is 0 for a worker that does not answer.
func (p *process) committedSoFar() (sum int) {
	response, err := http.Get(metricsAddress.FindStringSubmatch(p.stderr.String())[1] + "/metrics")
	if err != nil {
		return 0
	}
	defer func() { _ = response.Body.Close() }()
	text, _ := io.ReadAll(response.Body)
	for _, match := range episodesTotal.FindAllStringSubmatch(string(text), -1) {
		value, _ := strconv.ParseFloat(match[1], 64)
		sum += int(value)
	}
	return sum
}

// residentMiB leaves out mapped files, which the kernel may drop. It is 0 for a process that has ended.
func (p *process) residentMiB() float64 {
	proc, _ := procfs.NewProc(p.cmd.Process.Pid)
	status, _ := proc.NewStatus()
	return float64(status.RssAnon) / (1 << 20)
}

// idle returns for how long no episode has been committed.
func (w *soakWatch) idle() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.samples[len(w.samples)-1].committed
	return time.Since(w.samples[slices.IndexFunc(w.samples, func(s soakSample) bool { return s.committed == last })].at)
}

// report prints the longest pauses and the memory, and fails if that has grown. The watch must have stopped.
func (w *soakWatch) report() {
	first, last := w.samples[0], w.samples[len(w.samples)-1]
	var calm, afterOutage time.Duration
	for moved, i := first, 1; i < len(w.samples); i++ {
		s := w.samples[i]
		if s.committed == moved.committed {
			continue
		}
		if s.down || s.backAt.After(moved.at) {
			afterOutage = max(afterOutage, s.at.Sub(s.backAt))
		} else if moved.committed > 0 && s.committed < last.committed {
			calm = max(calm, s.at.Sub(moved.at))
		}
		moved = s
	}
	w.run.Logf("%v in all, %d commits; the longest time without one: %v after an outage's end, %v otherwise",
		last.at.Sub(first.at).Round(time.Second), last.committed, afterOutage.Round(time.Second), calm.Round(time.Second))
	for i, name := range []string{"the worker that was never killed", "any worker", "the run command"} {
		var peaks [4]float64
		for _, s := range w.samples {
			quarter := min(3, 4*s.committed/last.committed)
			peaks[quarter] = max(peaks[quarter], s.memory[i])
		}
		w.run.Logf("peak MiB of %s in each quarter of the episodes: %.0f", name, peaks)
		if i > 0 && slices.Max(peaks[:]) > maxSoakGrowth*peaks[0] {
			w.run.Errorf("the memory of %s has grown", name)
		}
	}
}
