package guest

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// roomyStack is a size of stack that serving a request does not outgrow.
	roomyStack = 12 << 10
	// calmGrowth is how much a calm process's memory may grow before it collects garbage again.
	calmGrowth = 6 << 20
	// fewDirty is the most that is written to the disk before a snapshot.
	fewDirty = 4 << 20
)

// calm gets the guest ready to be frozen as an environment's start.
func (g *guest) calm() {
	// Each clone would write these out for itself. But what is on the disk is copied for each, so much is left as it is.
	if dirtyBytes() <= fewDirty {
		unix.Sync()
	}
	g.watch.rest()
	calmOnce.Do(func() { // What is rehearsed after this stays ready.
		startThreads(4)
		calmRuntime()
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, cell := range g.cells {
		cell.openAhead()
	}
}

// openAhead starts the stream that the next open returns. If it fails, that one tries again.
func (l *cellLink) openAhead() {
	if conn, err := l.open(); err == nil {
		l.ahead.Store(conn)
	}
}

var calmOnce sync.Once

// rest suspends the watch until the next request, with which every episode begins.
func (w *watchdog) rest() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
}

// dirtyBytes returns how much the kernel has yet to write to its disks.
func dirtyBytes() (size int64) {
	text, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := strings.Cut(string(text), "\nDirty:")
	_, _ = fmt.Sscan(rest, &size)
	return size << 10
}

// calmRuntime gets this process ready to be cloned, so that Go's runtime does little in a clone's first requests.
//
// Growing a goroutine's stack reads the program's tables for each of its frames, which are spread over a hundred
// pages. New goroutines start with the average stack of the last collection, so one is made while that is large.
// The next waits for calmGrowth, and not for the clock, which would have each idle clone write to its heap.
//
// After a collection, the scavenger would give free pages back bit by bit, in every clone. It keeps more of them the
// more the heap's goal has risen since that collection, which is therefore made under a very low one.
func calmRuntime() {
	atDepth(roomyStack*(runtime.NumGoroutine()+8), func() { // The runtime has some goroutines of its own.
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		debug.SetMemoryLimit(int64(memory.Sys-memory.HeapReleased) + calmGrowth)
		percent := debug.SetGCPercent(1)
		runtime.GC()
		debug.SetGCPercent(-1)
		runtime.AddCleanup(new([64]byte), func(percent int) {
			debug.SetGCPercent(percent)
			debug.SetMemoryLimit(math.MaxInt64)
		}, percent)
	})
}

// atDepth calls do in a goroutine that is using at least that many bytes of stack, and waits for it.
func atDepth(depth int, do func()) {
	var descend func(left int) byte
	descend = func(left int) byte {
		var frame [4096]byte
		if left <= 0 {
			do()
			return 0
		}
		frame[left%len(frame)] = descend(left - len(frame))
		return frame[depth%len(frame)]
	}
	var done sync.WaitGroup
	done.Go(func() { descend(depth) })
	done.Wait()
}

// startThreads leaves the runtime with idle threads, one of which it needs whenever a system call is slow.
func startThreads(count int) {
	var locked, done sync.WaitGroup
	locked.Add(count)
	for range count {
		done.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			locked.Done()
			locked.Wait()
		})
	}
	done.Wait()
}
