package guest

import (
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// taskCapabilities are what root keeps in a sandbox: enough to install packages and run services,
// and not enough to mount, trace, make devices or reconfigure the network.
const taskCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP |
	1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT

// protectInit puts a PID 1 out of reach of other processes of the same user. The kernel drops the signals
// that it has no handlers for.
func protectInit() error {
	var byDefault [4]uint64 // A struct sigaction that says SIG_DFL.
	for _, signal := range []unix.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT} {
		_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&byDefault)), 0, 8, 0, 0)
		if errno != 0 {
			return os.NewSyscallError("sigaction", errno)
		}
	}
	unix.Umask(0o022)
	return untraceable()
}

// untraceable keeps processes of the same user from tracing this one, or opening its descriptors.
func untraceable() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// threads says which threads of this process a change of privileges is for.
type threads bool

const (
	// thisThread is for a process that goes on to exec.
	thisThread threads = false
	allThreads threads = true
)

// call makes a system call on each of the threads.
//
//go:uintptrescapes
func (t threads) call(number, first, second, third uintptr) error {
	call := syscall.RawSyscall
	if t == allThreads {
		call = syscall.AllThreadsSyscall
	}
	if _, _, errno := call(number, first, second, third); errno != 0 {
		return errno
	}
	return nil
}

// confine limits the threads to the given capabilities, the seccomp filter and the sandbox's rlimits.
func (t threads) confine(boot wire.Boot, capabilities uint64) error {
	limits := map[int]uint64{unix.RLIMIT_CORE: 0, unix.RLIMIT_FSIZE: uint64(boot.Disk) + 1<<20}
	for resource, value := range limits {
		if err := lowerLimit(resource, value); err != nil {
			return err
		}
	}
	if err := installFilter(t); err != nil {
		return fmt.Errorf("installing the seccomp filter: %w", err)
	}
	return t.limit(capabilities)
}

// limit leaves the threads, and the programs that they exec, only the given capabilities.
func (t threads) limit(capabilities uint64) error {
	if err := t.bound(capabilities); err != nil {
		return err
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := [2]unix.CapUserData{{Effective: uint32(capabilities), Permitted: uint32(capabilities)}}
	return os.NewSyscallError("capset", t.call(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0))
}

// bound keeps the programs that the threads exec from having any other capabilities.
func (t threads) bound(capabilities uint64) error {
	for c := range uintptr(64) {
		if capabilities&(1<<c) != 0 {
			continue
		}
		has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0)
		if err == unix.EINVAL { // The kernel has no more.
			break
		}
		if err != nil || has != 0 {
			if err := t.call(unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, c, 0); err != nil {
				return fmt.Errorf("dropping capability %d: %w", c, err)
			}
		}
	}
	return nil
}

// processBackstop is the RLIMIT_NPROC of a sandbox without a cgroup, or 0 for none. It leaves room
// for the watchdog to see the limit broken. The kernel counts by user namespace.
func processBackstop(boot wire.Boot) int {
	if !boot.OwnUser {
		return 0
	}
	return 2*boot.Processes + 64
}

func ownLimit(resource int) (limit unix.Rlimit) {
	_ = unix.Getrlimit(resource, &limit) // It fails only for a resource that does not exist.
	return limit
}

// lowerLimit sets the hard limit as well as the soft one, so that no task can raise it again.
func lowerLimit(resource int, value uint64) error {
	value = min(value, ownLimit(resource).Max)
	return os.NewSyscallError("setrlimit", unix.Setrlimit(resource, &unix.Rlimit{Cur: value, Max: value}))
}
