package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// ownCgroups is where a virtual machine's cgroups are mounted, outside the sandbox's root.
const ownCgroups = "/cgroup"

// cgroup holds a task's processes to their limits: one open folder on cgroup v2, one for each
// controller on v1, or none. The guest itself stays outside, so that it survives to report.
type cgroup []int

func openCgroup(boot wire.Boot) (cgroup, error) {
	if boot.Kernel == wire.KernelOwn {
		return makeCgroup(boot)
	}
	var group cgroup
	for fd := wire.CgroupFD; fd < wire.CgroupFD+boot.Cgroups; fd++ {
		unix.CloseOnExec(fd)
		group = append(group, fd)
	}
	return group, nil
}

// makeCgroup returns none on a kernel without the controllers, and leaves the limits to the watchdog.
func makeCgroup(boot wire.Boot) (cgroup, error) {
	const control = ownCgroups + "/cgroup.subtree_control"
	if unix.Access(control, unix.F_OK) != nil || os.WriteFile(control, []byte("+memory +pids"), 0) != nil {
		return nil, nil
	}
	dir := ownCgroups + "/task"
	if err := errors.Join(
		os.Mkdir(dir, 0o755),
		os.WriteFile(dir+"/memory.max", fmt.Append(nil, boot.Memory), 0),
		os.WriteFile(dir+"/pids.max", fmt.Append(nil, boot.Processes), 0),
	); err != nil {
		return nil, err
	}
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return cgroup{fd}, os.NewSyscallError("open "+dir, err)
}

// openForJoining opens the files into which a process with one thread writes "0" to join. On v1 that is
// "tasks", which spares the kernel a global lock.
func (c cgroup) openForJoining() ([]int, error) {
	var cgroupFDs []int
	for _, dir := range c {
		fd, err := unix.Openat(dir, "tasks", unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err == unix.ENOENT {
			fd, err = unix.Openat(dir, "cgroup.procs", unix.O_WRONLY|unix.O_CLOEXEC, 0)
		}
		if err != nil {
			closeFDs(cgroupFDs...)
			return nil, fmt.Errorf("opening the cgroup: %w", err)
		}
		cgroupFDs = append(cgroupFDs, fd)
	}
	return cgroupFDs, nil
}

// counter is a number in a cgroup file that rises each time a limit is hit. Cgroups are reused, so
// it starts anywhere.
type counter struct {
	fd     int
	key    []byte
	start  int
	reason string
}

func (c cgroup) counters() []counter {
	var counters []counter
	for _, dir := range c {
		for _, source := range [][3]string{
			{"memory.events", "oom_kill ", wire.OutOfMemory},
			{"memory.oom_control", "\noom_kill ", wire.OutOfMemory},
			{"pids.events", "max ", wire.ProcessLimit},
		} {
			if fd, err := unix.Openat(dir, source[0], unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				n := counter{fd: fd, key: []byte(source[1]), reason: source[2]}
				n.start = n.read()
				counters = append(counters, n)
			}
		}
	}
	return counters
}

func (c counter) read() int {
	var text [256]byte
	n, _ := unix.Pread(c.fd, text[:], 0)
	_, rest, _ := bytes.Cut(text[:max(n, 0)], c.key)
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	value, _ := strconv.Atoi(string(digits))
	return value
}
