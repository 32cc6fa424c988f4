package runner

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/reprise/reprise/runner/internal/procfs"
)

const (
	// The time between two samples is within these bounds, and at most the limit over minSamples.
	shortestInterval, longestInterval = 20 * time.Millisecond, time.Second
	minSamples                        = 40
	// The first sample comes after a small share of the limit, within these bounds, so that most
	// requests end before any is taken.
	earliestSample, latestFirstSample = 50 * time.Millisecond, 250 * time.Millisecond
	// maxStretch bounds wall time as a multiple of the limit, whatever the scheduler says.
	maxStretch = 100
	// maxQueue bounds the time before a request begins that goes uncharged.
	maxQueue = time.Minute
)

// stopwatch times one request on the guest's own clock: wall time, less the time that the guest
// spent waiting for a CPU, but never less than the CPU time that it got. The first rule keeps a busy
// host from causing time-outs, and the second keeps a guest from hiding behind its own threads.
//
// It samples the host's scheduler, and takes the larger of two figures for the wait. The kernel's
// count for each thread is exact, but is lost with a thread that exits between two samples. The
// other figure is an estimate that needs no thread to last: the time for which the samples found
// the guest runnable, less the CPU time that it got.
//
// Time by which a sample is late counts as a wait too. This process was then kept off the CPU itself,
// and the guest's answer may have been ready all along.
//
// A stopwatch only reads from its machine, so any number may watch the same one. Each sees all of
// the machine's processes, and not only those of its own request.
type stopwatch struct {
	machine         Machine
	expire, abandon func()
	began           time.Time
	firstDelay      time.Duration

	mu    sync.Mutex
	limit time.Duration
	timer *time.Timer
	// late is the moment from which the next sample is late.
	late time.Time
	// last is the latest sample, and cpuAtStart the guest's CPU time at the first.
	last       sample
	cpuAtStart time.Duration
	// waited, threadCPU and helperCPU add up the kernel's counts for the threads that samples found.
	waited, threadCPU, helperCPU time.Duration
	// cpu also covers the guest's processes that no sample found.
	cpu time.Duration
	// runnable adds up the intervals that ended with a runnable thread.
	runnable time.Duration
	// settled is the time that had not been discounted when a sample last found nothing runnable.
	settled time.Duration
	// pending is the longest wait that is still going on. The kernel counts a wait only when it is over.
	pending time.Duration
	// queued says that the last sample found the request not yet begun.
	queued           bool
	expired, stopped bool
}

// sample is what the host's scheduler says of a machine at one moment.
type sample struct {
	at time.Time
	// threads is keyed by each thread's folder in /proc.
	threads map[string]thread
	// cpu is the guest's CPU time since some moment in the past, with that of its exited processes.
	cpu      time.Duration
	runnable bool
}

// thread is a thread of the host's. helper is set if it belongs to a helper process: see HelperOwner.
type thread struct {
	procfs.Thread
	helper  bool
	pending time.Duration
}

// startStopwatch calls expire at the limit, and abandon if it is not stopped soon after.
func startStopwatch(machine Machine, limit time.Duration, expire, abandon func()) *stopwatch {
	share := limit / 100
	if _, manyThreads := machine.(Reusable); manyThreads { // A sample costs it a twentieth of a short episode.
		share = limit / 20
	}
	return startStopwatchAfter(min(max(share, earliestSample), latestFirstSample), machine, limit, expire, abandon)
}

// startStopwatchAfter is startStopwatch with the time until the first sample.
func startStopwatchAfter(firstDelay time.Duration, machine Machine, limit time.Duration, expire, abandon func()) *stopwatch {
	w := &stopwatch{machine: machine, limit: limit, expire: expire, abandon: abandon, began: time.Now(), firstDelay: firstDelay}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer, w.late = time.AfterFunc(w.firstDelay, w.tick), w.began.Add(w.firstDelay+shortestInterval)
	return w
}

// stop returns the time charged, and whether it reached the limit.
func (w *stopwatch) stop() (time.Duration, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.timer.Stop()
	return w.charged(time.Now().Add(min(time.Until(w.late), 0))), w.expired
}

func (w *stopwatch) charged(now time.Time) time.Duration {
	wall := now.Sub(w.began)
	waited := max(w.waited+w.pending, w.runnable-w.cpu-w.helperCPU)
	return max(wall-waited, min(w.cpu, wall), wall/maxStretch)
}

func (w *stopwatch) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	w.add(takeSample(w.machine))
	charged, delay := w.charged(w.last.at), longestInterval
	switch {
	case charged < w.limit:
		delay = max(min(w.limit-charged, w.limit/minSamples, time.Since(w.began)/4, longestInterval), shortestInterval)
	case !w.expired:
		w.expired, w.limit = true, charged+stopTimeout
		go w.expire()
	default:
		go w.abandon()
		return
	}
	w.timer.Reset(delay)
	w.late = w.last.at.Add(delay + shortestInterval)
}

// add accounts for the time since the last sample.
func (w *stopwatch) add(now sample) {
	last, wall := w.last, now.at.Sub(w.began)
	w.last = now
	if last.threads == nil || w.queued {
		w.addFirst(now, wall)
		return
	}
	var waited time.Duration
	interval, late := now.at.Sub(last.at), max(now.at.Sub(w.late), 0)
	w.pending = 0
	for dir, t := range now.threads {
		ran, wait := max(0, t.Ran-last.threads[dir].Ran), max(0, t.Waited-last.threads[dir].Waited)
		if t.Runnable {
			t.pending = max(0, last.threads[dir].pending+interval-ran-wait)
			now.threads[dir], w.pending = t, max(w.pending, t.pending)
		}
		if t.helper {
			w.helperCPU += ran
		} else {
			w.threadCPU += ran
		}
		waited += wait
	}
	// Threads that wait at once lose the time only once. A wait that was counted in this interval may
	// have begun in an earlier one, but not before the last sample that found nothing runnable.
	w.waited = min(w.waited+max(waited, late), wall-w.settled)
	w.cpu = max(w.cpu, w.threadCPU, now.cpu-w.cpuAtStart)
	if now.runnable {
		w.runnable += interval
	} else {
		w.runnable, w.settled = w.runnable+late, wall-w.waited
	}
}

// addFirst accounts for the time up to the first sample that finds the request begun. The threads
// may be older than the request, so their counts are only a bound. If the sample itself is late,
// the host was too busy to take it, and the delay counts as a wait.
func (w *stopwatch) addFirst(now sample, wall time.Duration) {
	var waited time.Duration
	for _, t := range now.threads {
		if !t.helper { // A helper may have waited through many sandboxes.
			waited += t.Waited
		}
	}
	if w.queued || len(now.threads) == 0 {
		waited = wall
	}
	w.waited = min(max(waited, wall-w.firstDelay), wall)
	w.runnable, w.cpuAtStart, w.queued = w.waited, now.cpu, len(now.threads) == 0 && wall < maxQueue
}

// AwaitIdle waits until the guest's threads have been asleep for a moment, but for no longer than limit.
func (s *Sandbox) AwaitIdle(ctx context.Context, limit time.Duration) {
	const interval, enough = 10 * time.Millisecond, 3
	for idle, began := 0, time.Now(); idle < enough && time.Since(began) < limit && ctx.Err() == nil; idle++ {
		time.Sleep(interval)
		for _, t := range takeSample(s.machine).threads {
			if t.Runnable && !t.helper {
				idle = -1
			}
		}
	}
}

func takeSample(machine Machine) sample {
	// The time is read first. On a busy host this function may itself wait for seconds, and what it
	// read before that says nothing of the guest meanwhile.
	s := sample{at: time.Now(), threads: map[string]thread{}}
	helpers, hasHelpers := machine.(HelperOwner)
	for _, process := range machine.Processes() {
		helper := hasHelpers && helpers.IsHelper(process)
		threads := procfs.Threads(process)
		for dir, t := range threads {
			s.threads[dir], s.runnable = thread{Thread: t, helper: helper}, s.runnable || t.Runnable
		}
		// A process that has gone since it was listed was runnable a moment ago.
		s.runnable = s.runnable || len(threads) == 0
		own, children := procfs.CPUTime(process)
		if !helper { // A helper's children may be those of earlier sandboxes, or of other requests.
			s.cpu += own + children
		}
	}
	// With no process to show, the guest is between two pieces of its own work, and none of a task's runs.
	s.runnable = s.runnable || len(s.threads) == 0
	if meter, ok := machine.(CPUMeter); ok {
		s.cpu = cmp.Or(meter.CPUTime(), s.cpu)
	}
	return s
}
