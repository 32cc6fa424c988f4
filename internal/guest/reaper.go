package guest

import (
	"sync"
	"syscall"
)

// reaper starts this process's children, and collects them and any orphans. The zero value works.
// A process has one, and waits for children in no other way.
type reaper struct {
	mu      sync.Mutex
	waiting map[int]chan syscall.WaitStatus
	running bool
}

// start returns the child's pid, and a channel on which its status comes once.
func (r *reaper) start(path string, argv []string, attr *syscall.ProcAttr) (int, <-chan syscall.WaitStatus, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := syscall.ForkExec(path, argv, attr)
	if err != nil {
		return 0, nil, err
	}
	if r.waiting == nil {
		r.waiting = map[int]chan syscall.WaitStatus{}
	}
	exited := make(chan syscall.WaitStatus, 1)
	r.waiting[pid] = exited
	r.wake()
	return pid, exited, nil
}

// adopt collects the orphans of processes that this one did not start.
func (r *reaper) adopt() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wake()
}

func (r *reaper) wake() {
	if !r.running {
		r.running = true
		go r.collect()
	}
}

// collect runs for as long as there are children, adopted ones included.
func (r *reaper) collect() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, 0, nil)
		r.mu.Lock()
		if exited, ok := r.waiting[pid]; ok {
			exited <- status
			delete(r.waiting, pid)
		}
		if err == syscall.ECHILD && len(r.waiting) == 0 {
			r.running = false
			r.mu.Unlock()
			return
		}
		r.mu.Unlock()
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
