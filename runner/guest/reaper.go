package guest

import (
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Timers of this program's own processes may be late by ownSlack. Go's monitor thread otherwise wakes
// every 70 µs for as long as anything runs, which takes a tenth of a short process's CPU. In return,
// nothing here may block in a system call, as the monitor would be slow to free the processor.
const ownSlack, usualSlack = 2 * time.Millisecond, 50 * time.Microsecond

func setSlack(slack time.Duration) {
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(slack), 0, 0, 0) // gVisor has no such setting.
}

func (p *plan) setSlack(slack time.Duration) {
	p.add("", unix.SYS_PRCTL, unix.PR_SET_TIMERSLACK, slack)
}

// ignoreStops spares a tracer a SIGCHLD for each stop of its children, which would only interrupt its wait for that stop.
func ignoreStops() {
	const flags, noChildStop = 1, 1 // The place of sa_flags in a struct sigaction, and SA_NOCLDSTOP.
	var action [4]uint64
	if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), 0, uintptr(unsafe.Pointer(&action)), 8, 0, 0); errno == 0 {
		action[flags] |= noChildStop
		_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGCHLD), uintptr(unsafe.Pointer(&action)), 0, 8, 0, 0)
	}
}

// reaper starts this process's children, and collects them and any orphans. The zero value works.
// A process has one, and waits for children in no other way.
type reaper struct {
	once    sync.Once
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
}

// listen has children collected from now on.
func (r *reaper) listen() {
	r.once.Do(func() {
		r.waiting = map[int]chan syscall.WaitStatus{}
		deaths := make(chan os.Signal, 1)
		signal.Notify(deaths, unix.SIGCHLD)
		go func() {
			for range deaths {
				r.collect()
			}
		}()
	})
}

// start returns the child's pid, and a channel on which its status comes once.
func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.listen()
	r.mu.Lock()
	defer r.mu.Unlock()
	runtime.LockOSThread() // A child takes its slack from the thread that starts it.
	defer runtime.UnlockOSThread()
	if setSlack(usualSlack); path == self {
		setSlack(ownSlack)
		defer setSlack(usualSlack)
	}
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, nil, err
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	return pid, exited, nil
}

// collect takes the children that have ended, adopted ones included.
func (r *reaper) collect() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 && err != syscall.EINTR {
			return
		}
		if exited, ok := r.waiting[pid]; ok {
			exited <- status
			delete(r.waiting, pid)
		}
	}
}

// exitCode gives a status as a shell would.
func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func descriptors(fds ...int) []uintptr {
	files := make([]uintptr, len(fds))
	for i, fd := range fds {
		files[i] = uintptr(fd)
	}
	return files
}
