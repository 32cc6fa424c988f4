package guest

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// taskCapabilities are what root keeps in a sandbox, as under Docker: enough to install packages and run
// services, and not enough to mount, trace or reconfigure the network. A device that it makes cannot be
// opened, since all that it can write to is mounted nodev, and sandboxFilter narrows CAP_NET_RAW.
const taskCapabilities = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
	1<<unix.CAP_KILL | 1<<unix.CAP_SETGID | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETPCAP |
	1<<unix.CAP_NET_BIND_SERVICE | 1<<unix.CAP_SYS_CHROOT |
	1<<unix.CAP_NET_RAW | 1<<unix.CAP_SETFCAP | 1<<unix.CAP_MKNOD | 1<<unix.CAP_AUDIT_WRITE

// protectInit puts a PID 1 out of reach of other processes of the same user. The kernel drops the signals
// that it has no handlers for.
func protectInit() error {
	var p plan
	p.defaultSignals()
	if err := p.follow(); err != nil {
		return err
	}
	unix.Umask(0o022)
	return untraceable()
}

// endingSignals are those on which a Go program exits.
var endingSignals = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT}

// defaultSignals leaves the endingSignals neither handled nor ignored.
func (p *plan) defaultSignals() {
	for _, signal := range endingSignals {
		p.add("sigaction", unix.SYS_RT_SIGACTION, signal, new([4]uint64), 0, 8) // Zeros say SIG_DFL.
	}
}

// untraceable keeps processes of the same user from tracing this one, or opening its descriptors.
func untraceable() error {
	return os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}

// confineCell is the last of a cell's set-up: it adds the mounts that come after the cgroup, and confines the process.
func (g *guest) confineCell(p *plan, cell wire.Cell, capabilities uint64) error {
	if cell.Verifier { // A nested cell has a /proc already. In this one, process 1 is the guest.
		if err := mountProc(p.mount, g.boot, "/proc"); err != nil {
			return err
		}
		if err := bindReadOnly(p.mount, "/proc/1", "/proc/1"); err != nil {
			return err
		}
	}
	p.mountCgroup(g.boot, g.cgroup)
	supervised := g.boot.Kernel != wire.KernelGVisor
	p.confine(g.boot, supervised)
	if supervised {
		if err := g.supervise(p, cell); err != nil {
			return err
		}
	}
	p.limit(capabilities)
	return nil
}

// sandboxFilters maps filterOptions to their sandboxFilter, which every cell of a series needs again.
var sandboxFilters sync.Map

// confine gives the process the sandbox's rlimits and seccomp filter. It still has its capabilities.
func (p *plan) confine(boot wire.Boot, supervised bool) {
	p.lowerLimit(unix.RLIMIT_CORE, 0)
	p.lowerLimit(unix.RLIMIT_FSIZE, uint64(boot.Disk)+1<<20)
	if boot.Kernel == wire.KernelGVisor {
		p.narrowAffinity(boot.CPUs)
	}
	options := filterOptions{supervised: supervised, oneGroup: boot.Kernel == wire.KernelHost && !boot.HostRoot, nativeOnly: boot.Kernel == wire.KernelGVisor}
	program, known := sandboxFilters.Load(options)
	if !known {
		program, _ = sandboxFilters.LoadOrStore(options, sandboxFilter(options))
	}
	p.filter(program.([]unix.SockFilter))
}

func (p *plan) filter(program []unix.SockFilter) {
	p.add("installing the seccomp filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
}

// limit leaves the process, and the programs that it starts, only the given capabilities.
func (p *plan) limit(capabilities uint64) {
	for c := range uintptr(64) {
		if boundingSet()&^capabilities&(1<<c) != 0 {
			p.add("dropping a capability", unix.SYS_PRCTL, unix.PR_CAPBSET_DROP, c)
		}
	}
	p.add("capset", unix.SYS_CAPSET, &unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3},
		&[2]unix.CapUserData{{Effective: uint32(capabilities), Permitted: uint32(capabilities)}})
}

// boundingSet has the capabilities that this process could pass on. Only its children give up any.
var boundingSet = sync.OnceValue(func() (set uint64) {
	for c := range uintptr(64) {
		if has, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0); err == unix.EINVAL { // The kernel has no more.
			break
		} else if err != nil || has != 0 {
			set |= 1 << c
		}
	}
	return set
})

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
func (p *plan) lowerLimit(resource int, value uint64) {
	value = min(value, ownLimit(resource).Max)
	p.add("setrlimit", unix.SYS_PRLIMIT64, 0, resource, &unix.Rlimit{Cur: value, Max: value}, 0)
}
