package runner

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"github.com/reprise/reprise/runner/internal/procfs"
)

const (
	// The stopwatch looks at the scheduler's figures at least this often, and at most this often.
	slowestLook, fastestLook = time.Second, 20 * time.Millisecond
	// The first look comes after a hundredth of the limit, within these bounds. It spares short
	// requests any look at all.
	earliestLook, latestFirstLook = 50 * time.Millisecond, 250 * time.Millisecond
	// starvation bounds wall time as a multiple of the limit, whatever the scheduler says.
	starvation = 100
	// maxQueue bounds the time before a request begins that goes uncharged.
	maxQueue = time.Minute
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
	firstLook       time.Duration

	mu      sync.Mutex
	timer   *time.Timer
	looked  time.Time
	threads map[string]thread
	total   schedule
	// pending is the longest wait that is still going on.
	pending time.Duration
	// queued says that the last look found the request not yet begun.
	queued           bool
	expired, stopped bool
}

// schedule is how long a thread has run, and how long it has waited to.
type schedule struct{ ran, waited time.Duration }

type thread struct {
	schedule
	pending time.Duration
}

// startStopwatch calls expire at the limit, and abandon if it is not stopped soon after.
func startStopwatch(machine Machine, limit time.Duration, expire, abandon func()) *stopwatch {
	w := &stopwatch{machine: machine, limit: limit, expire: expire, abandon: abandon, began: time.Now()}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.firstLook = min(max(limit/100, earliestLook), latestFirstLook)
	w.looked, w.timer = w.began, time.AfterFunc(w.firstLook, w.look)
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
	return max(wall-w.total.waited-w.pending, min(w.total.ran, wall), wall/starvation)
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

// sample adds what each thread's figures have gained since the last look.
func (w *stopwatch) sample() {
	now, first := time.Now(), w.threads == nil
	processes := w.machine.Processes()
	if queued := len(processes) == 0; (queued && first || w.queued) && now.Sub(w.began) < maxQueue {
		w.total.waited, w.queued, first = now.Sub(w.began), queued, true
	}
	threads := map[string]thread{}
	var gained schedule
	w.pending = 0
	for _, process := range processes {
		helper, ok := w.machine.(interface{ Overhead(process string) bool })
		overhead := ok && helper.Overhead(process)
		tasks, _ := os.ReadDir(filepath.Join(process, "task"))
		for _, task := range tasks {
			dir := filepath.Join(process, "task", task.Name())
			figures, runnable, ok := readSchedule(dir)
			if !ok {
				continue
			}
			old := w.threads[dir]
			ran, waited := max(0, figures.ran-old.ran), max(0, figures.waited-old.waited)
			if !overhead {
				gained.ran += ran
			}
			if !overhead || !first { // Such a thread may have waited through many sandboxes.
				gained.waited += waited
			}
			t := thread{schedule: figures}
			if runnable { // The kernel adds a wait to the figures only when it is over.
				t.pending = max(0, old.pending+now.Sub(w.looked)-ran-waited)
			}
			threads[dir] = t
			w.pending = max(w.pending, t.pending)
		}
	}
	if first { // These threads may be older than the request. If this look is late, the host is starved.
		wall := now.Sub(w.began)
		gained = schedule{waited: min(max(gained.waited, wall-w.firstLook), wall-w.total.waited)}
	}
	w.threads, w.looked = threads, now
	w.total.ran += gained.ran
	w.total.waited += gained.waited
}

func readSchedule(dir string) (figures schedule, runnable, ok bool) {
	var buffer [512]byte
	fields := bytes.Fields(procfs.Read(dir+"/schedstat", buffer[:]))
	if len(fields) < 2 {
		return schedule{}, false, false
	}
	ran, _ := strconv.ParseInt(string(fields[0]), 10, 64)
	waited, _ := strconv.ParseInt(string(fields[1]), 10, 64)
	stat := procfs.Read(dir+"/stat", buffer[:])
	runnable = bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" R"))
	return schedule{time.Duration(ran), time.Duration(waited)}, runnable, true
}
