package guest

import (
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	busyInterval = 50 * time.Millisecond
	idleInterval = time.Second
	// fullBelow is the free space under which a disk counts as full.
	fullBelow = 128 << 10
)

// watchdog notices that a limit was broken, and then kills the task's processes. It enforces the
// limits that nothing else does: memory and processes without a cgroup, and the size of a scratch
// folder on the host's disk.
type watchdog struct {
	boot     wire.Boot
	counters []counter
	layers   []layer
	scratch  *os.File

	mu sync.Mutex
	// timer is nil until the first request.
	timer   *time.Timer
	stopped bool
	busy    int
	spared  pidSet
	reason  string
	// The scratch folder's size when it was last measured, and the disk's free space then.
	used, freeThen int64
	measured       time.Time
}

func newWatchdog(boot wire.Boot, group cgroup, layers []layer) *watchdog {
	w := &watchdog{boot: boot, counters: group.counters(), layers: layers, spared: pidSet{1: true}}
	w.scratch, _ = layers[0].upper.Open(".") // Without it, only the kernel's own limits hold.
	return w
}

// stop ends the watch for good.
func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	if w.timer != nil {
		w.timer.Stop()
	}
	for _, c := range w.counters {
		closeFDs(c.fd)
	}
	_ = w.scratch.Close()
}

// brokenLimit names the limit that was broken, if any.
func (w *watchdog) brokenLimit() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reason
}

// hasWatched reports whether there has been a request that could run a task's code.
func (w *watchdog) hasWatched() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.timer != nil
}

// spare exempts one of the guest's own helpers.
func (w *watchdog) spare(pid int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.spared[pid] = true
}

// begin watches closely until the returned function is called, which notes a broken limit.
func (w *watchdog) begin() func(*wire.Response) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.busy++
	if w.timer == nil {
		w.timer = time.AfterFunc(busyInterval, w.tick)
	} else {
		w.timer.Reset(busyInterval)
	}
	return func(response *wire.Response) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.busy--; w.busy == 0 {
			w.timer.Reset(idleInterval)
		}
		if w.check(); w.reason != "" {
			response.Broken = w.reason
		}
	}
}

func (w *watchdog) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return
	}
	began := time.Now()
	w.check()
	if w.busy > 0 { // Where a check is expensive, or the host is starved, it takes at most a tenth of the time.
		w.timer.Reset(min(max(busyInterval, 10*time.Since(began)), idleInterval))
	} else {
		w.timer.Reset(idleInterval)
	}
}

func (w *watchdog) check() {
	if w.stopped {
		return
	}
	if w.reason == "" {
		w.reason = w.broken()
	}
	if w.reason != "" {
		signalAll(unix.SIGKILL, w.spared, func(processTable, int) bool { return true })
	}
}

func (w *watchdog) broken() string {
	for _, c := range w.counters {
		if c.read() > c.start {
			return c.reason
		}
	}
	if reason := w.checkDisk(); reason != "" {
		return reason
	}
	if len(w.counters) > 0 {
		return ""
	}
	var memory int64
	var threads int
	processes := listProcesses(w.spared)
	for _, stat := range processes {
		memory += stat.resident
		threads += stat.threads
	}
	switch {
	case threads > w.boot.Processes:
		return wire.ProcessLimit
	case memory > w.boot.Memory && processes.proportionalMemory() > w.boot.Memory:
		return wire.OutOfMemory
	}
	return ""
}

func (w *watchdog) checkDisk() string {
	var stat unix.Statfs_t
	if w.scratch == nil || unix.Fstatfs(int(w.scratch.Fd()), &stat) != nil {
		return ""
	}
	free := int64(stat.Bavail) * stat.Bsize
	full := free < fullBelow || stat.Files > 0 && stat.Ffree == 0
	onHost := w.boot.Kernel == wire.KernelHost && w.boot.Scratch != ""
	switch {
	case onHost && w.overLimit(free), !onHost && full:
		return wire.DiskFull
	case full:
		return wire.HostDiskFull
	}
	return ""
}

// overLimit measures a scratch folder on the host's disk. It walks the folder only if the disk has
// lost enough for that to matter, or now and then, since others' deletions hide that loss.
func (w *watchdog) overLimit(free int64) bool {
	if w.used+w.freeThen-free < w.boot.Disk/2 && time.Since(w.measured) < 10*time.Second {
		return false
	}
	w.used, w.freeThen, w.measured = 0, free, time.Now()
	err := walkLayers(w.layers, func(_ layer, e entry) error {
		w.used += max(e.Sys().(*syscall.Stat_t).Blocks*512, 4096)
		return nil
	})
	return err != nil || w.used >= w.boot.Disk // What is too deep to measure could be of any size.
}
