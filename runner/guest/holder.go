package guest

import (
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"
)

// gVisor lets root open any descriptor that it can see in /proc. So there the forks of each warm interpreter
// are in a process namespace that hides the guest, the other forks' interpreter, and their own. Its PID 1 is
// the holder, which has no descriptors, runs no program and passes nothing on to any fork.

// candidatesProc is where the guest's home has the /proc of the candidates' namespace.
const candidatesProc = "/candidates"

// isolateForks forks the holder, and has the plan's process start all later children in that one's namespace.
// If proc is set, the holder mounts its /proc there, in the guest's mount namespace.
func (p *plan) isolateForks(proc string) error {
	home, err := os.Open("/proc/1/ns/mnt")
	if err != nil {
		return err
	}
	p.keepUntilFork(home)
	p.add("making a process namespace", unix.SYS_UNSHARE, unix.CLONE_NEWPID)
	p.add("forking the holder", unix.SYS_CLONE, unix.SIGCHLD)
	first := len(p.steps)
	if proc != "" {
		p.add("joining the guest's mounts", unix.SYS_SETNS, home.Fd(), unix.CLONE_NEWNS)
		_ = p.mount("proc", proc, "proc", kernelFlags("/proc"), "") // A plan reports its failures when it is followed.
	}
	const ignore = 1 // SIG_IGN, with which the kernel collects the orphans that the holder adopts.
	p.add("ignoring children", unix.SYS_RT_SIGACTION, unix.SIGCHLD, &[4]uint64{ignore}, 0, 8)
	p.add("prctl", unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0)
	p.add("setsid", unix.SYS_SETSID)
	p.add("closing descriptors", unix.SYS_CLOSE_RANGE, 0, math.MaxInt32, 0)
	p.add("", unix.SYS_PPOLL, 0, 0, 0, 0)
	p.add("", unix.SYS_EXIT_GROUP, 1)
	p.steps[first-1].skip = len(p.steps) - first
	return nil
}

// execInChild returns when a child has followed the plan and started a program. Only a process with one
// thread can isolate its forks, and Go's runtime has several.
func (p *plan) execInChild(argv, env []string) error {
	p.add("exec "+argv[0], unix.SYS_EXECVE, argv[0], argv, env)
	_, outcome, err := p.fork(0)
	if err != nil {
		return err
	}
	return outcome()
}

// lostHolder reports whether a holder has died, after which its interpreter cannot fork.
func (g *guest) lostHolder() bool {
	if g.gvisor == nil {
		return false
	}
	for pid := range g.gvisor.holders {
		if !isHolding(pid) {
			return true
		}
	}
	return false
}

// isHolding reports whether a holder is alive. One that exits gives up its memory before it kills the other processes.
func isHolding(pid int) bool { return readStat(pid).resident > 0 }

// makeForksRoot returns a copy of this thread's mount namespace in which /proc is the candidates'.
func makeForksRoot() (int, error) {
	namespaces, err := unix.Open("/proc/self/ns", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("opening /proc/self/ns", err)
	}
	defer closeFDs(namespaces)
	own, err := unix.Openat(namespaces, "mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, os.NewSyscallError("opening the mount namespace", err)
	}
	defer closeFDs(own)
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return -1, os.NewSyscallError("making a mount namespace", err)
	}
	forks, err := unix.Openat(namespaces, "mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return forks, os.NewSyscallError("uncovering the candidates' /proc",
		errors.Join(err, unix.Unmount("/proc", unix.MNT_DETACH), unix.Setns(own, unix.CLONE_NEWNS)))
}

// openForksNamespace opens a namespace of the sandbox's for a fork to join.
func (g *guest) openForksNamespace(name string) (int, error) {
	if name == "mnt" && g.gvisor != nil {
		return unix.FcntlInt(uintptr(g.gvisor.forksRoot), unix.F_DUPFD_CLOEXEC, 0)
	}
	return unix.Open("/proc/self/ns/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
}
