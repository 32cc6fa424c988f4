package runner

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"
)

const (
	// The stopwatch looks at the scheduler's figures at least this often, and at most this often.
	slowestLook, fastestLook = time.Second, 20 * time.Millisecond
	// firstLook spares short requests any look at all.
	firstLook = 50 * time.Millisecond
	// starvation bounds wall time as a multiple of the limit, whatever the scheduler says.
	starvation = 100
)

// stopwatch times a request on the guest's own clock: wall time, less the time that the guest's
// threads spent waiting for a CPU, but never less than the CPU time that they got. The first rule
// keeps a busy host from causing time-outs, and the second keeps a guest from hiding behind its
// own threads.
type stopwatch struct {
	machine         Machine
	limit           time.Duration
	expire, abandon func()
	began           time.Time

	mu               sync.Mutex
	timer            *time.Timer
	threads          map[string]schedule
	total            schedule
	expired, stopped bool
}

// schedule is how long a thread has run, and how long it has waited to.
type schedule struct{ ran, waited time.Duration }

// startStopwatch calls expire at the limit, and abandon if it is not stopped soon after.
func startStopwatch(machine Machine, limit time.Duration, expire, abandon func()) *stopwatch {
	w := &stopwatch{machine: machine, limit: limit, expire: expire, abandon: abandon, began: time.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(firstLook, w.look)
	return w
}

// stop returns the time charged, and whether it reached the limit.
func (w *stopwatch) stop() (time.Duration, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.charged(), w.expired
}

func (w *stopwatch) charged() time.Duration {
	wall := time.Since(w.began)
	return max(wall-w.total.waited, min(w.total.ran, wall), wall/starvation)
}

func (w *stopwatch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	w.sample()
	left := w.limit - w.charged()
	switch {
	case left > 0:
		// Look sooner while young: the figures of a thread that has exited are lost.
		w.timer.Reset(max(min(left, time.Since(w.began)/4, slowestLook), fastestLook))
	case !w.expired:
		w.expired = true
		w.limit = w.charged() + stopPatience
		go w.expire()
		w.timer.Reset(slowestLook)
	default:
		go w.abandon()
	}
}

// sample adds what each thread's figures have gained. A thread that is first seen counts whole,
// except at the first look, where it may be older than the request.
func (w *stopwatch) sample() {
	now := map[string]schedule{}
	var gained schedule
	for _, process := range w.machine.Processes() {
		tasks, _ := os.ReadDir(filepath.Join(process, "task"))
		for _, task := range tasks {
			path := filepath.Join(process, "task", task.Name(), "schedstat")
			if figures, ok := readSchedule(path); ok {
				now[path] = figures
				gained.ran += max(0, figures.ran-w.threads[path].ran)
				gained.waited += max(0, figures.waited-w.threads[path].waited)
			}
		}
	}
	if w.threads == nil {
		gained = schedule{waited: min(gained.waited, time.Since(w.began))}
	}
	w.threads = now
	w.total.ran += gained.ran
	w.total.waited += gained.waited
}

func readSchedule(path string) (schedule, bool) {
	text, _ := os.ReadFile(path)
	fields := bytes.Fields(text)
	if len(fields) < 2 {
		return schedule{}, false
	}
	ran, _ := strconv.ParseInt(string(fields[0]), 10, 64)
	waited, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	return schedule{time.Duration(ran), time.Duration(waited)}, true
}
