package guest

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
)

// deniedCalls reach parts of the kernel that no task needs and that namespaces do not divide.
// setns is left to the capability check, because the warm interpreter uses it.
var deniedCalls = []uint32{
	unix.SYS_MOUNT, unix.SYS_UMOUNT2, unix.SYS_PIVOT_ROOT, unix.SYS_OPEN_TREE, unix.SYS_MOVE_MOUNT, unix.SYS_FSOPEN,
	unix.SYS_FSCONFIG, unix.SYS_FSMOUNT, unix.SYS_FSPICK, unix.SYS_MOUNT_SETATTR, unix.SYS_SWAPON, unix.SYS_SWAPOFF,
	unix.SYS_INIT_MODULE, unix.SYS_FINIT_MODULE, unix.SYS_DELETE_MODULE, unix.SYS_KEXEC_LOAD, unix.SYS_KEXEC_FILE_LOAD,
	unix.SYS_REBOOT, unix.SYS_ACCT, unix.SYS_SYSLOG, unix.SYS_QUOTACTL, unix.SYS_QUOTACTL_FD, unix.SYS_VHANGUP,
	unix.SYS_ADD_KEY, unix.SYS_REQUEST_KEY, unix.SYS_KEYCTL, unix.SYS_BPF, unix.SYS_PERF_EVENT_OPEN, unix.SYS_USERFAULTFD,
	unix.SYS_IO_URING_SETUP, unix.SYS_IO_URING_ENTER, unix.SYS_IO_URING_REGISTER, unix.SYS_OPEN_BY_HANDLE_AT,
	unix.SYS_FANOTIFY_INIT, unix.SYS_SETTIMEOFDAY, unix.SYS_CLOCK_SETTIME, unix.SYS_MOVE_PAGES, unix.SYS_MIGRATE_PAGES,
}

// allowedFamilies leaves out AF_VSOCK above all, which crosses network namespaces, and AF_PACKET.
var allowedFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

// deniedOptions are the levels and names of the options with which a raw socket sends packets of any protocol,
// or replaces the firewall's rules. gVisor asks for no capability for that, and the rules would outlast the sandbox.
var deniedOptions = [][2]uint32{
	{unix.SOL_IP, unix.IP_HDRINCL}, {unix.SOL_IPV6, unix.IPV6_HDRINCL}, {unix.SOL_RAW, unix.IPV6_HDRINCL},
	{unix.SOL_IP, replaceFirewall}, {unix.SOL_IPV6, replaceFirewall},
}

const (
	// replaceFirewall is IPT_SO_SET_REPLACE, and IP6T_SO_SET_REPLACE.
	replaceFirewall = 64

	// newestCall is the last system call that deniedCalls was checked against.
	newestCall = unix.SYS_FCHMODAT2

	namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

	// socketType is the part of socket's second argument that is no flag.
	socketType = 0xf
)

// filterOptions are what differs between the filters of a sandbox's processes.
type filterOptions struct {
	// supervised says that a later filter, the supervisor's, takes the calls that this one cannot judge.
	supervised bool
	// oneGroup has setgroups succeed and do nothing. The kernel refuses it in an ordinary user's
	// namespace, and cron and su stop at that even for root.
	oneGroup bool
	// nativeOnly refuses all calls of 32-bit programs. gVisor runs none, and goes through the filter 2,000 times at each fork.
	nativeOnly bool
}

// sandboxFilter is assembled here, because a library's tables of system calls would be built at each
// start of the guest, and each cell is one.
func sandboxFilter(options filterOptions) []unix.SockFilter {
	unreadable := seccomp.Fail(unix.ENOSYS)
	if options.supervised {
		unreadable = seccomp.Notify // Of two filters that say so, the later one's listener is asked.
	}
	return seccomp.Program(func(abi seccomp.ABI) seccomp.Code {
		if options.nativeOnly && abi.Arch == seccomp.Compat().Arch {
			return seccomp.Fail(unix.ENOSYS)
		}
		code := slices.Concat(
			seccomp.IfAbove(newestCall, seccomp.Fail(unix.ENOSYS)),
			// A filter cannot read clone3's flags; on ENOSYS, libc uses clone.
			abi.On(seccomp.Fail(unix.ENOSYS), unix.SYS_CLONE3),
			abi.On(seccomp.Fail(unix.EPERM), deniedCalls...),
			abi.On(slices.Concat(seccomp.Argument(1), seccomp.IfAny(namespaceFlags, seccomp.Fail(unix.EPERM)), seccomp.Allow), unix.SYS_CLONE, unix.SYS_UNSHARE),
			abi.On(socketRule(), unix.SYS_SOCKET),
			abi.On(socketOptionRule(), unix.SYS_SETSOCKOPT),
			abi.OnSocketCall(unreadable, supervisedSocketCalls...),
		)
		if options.oneGroup {
			code = append(code, abi.On(seccomp.Fail(0), unix.SYS_SETGROUPS)...)
		}
		return code
	})
}

// socketRule lets a raw socket be for ICMP alone, as ping's is. With any other, a policy could read the
// verifier's password and downloads from the loopback that they share, or write into its connections.
func socketRule() seccomp.Code {
	internet := slices.Concat(
		seccomp.Argument(2), seccomp.And(socketType),
		seccomp.If(unix.SOCK_PACKET, seccomp.Fail(unix.EPERM)),
		seccomp.If(unix.SOCK_RAW, slices.Concat(
			seccomp.Argument(3), seccomp.If(unix.IPPROTO_ICMP, seccomp.Allow), seccomp.If(unix.IPPROTO_ICMPV6, seccomp.Allow), seccomp.Fail(unix.EPERM),
		)),
		seccomp.Allow,
	)
	code := seccomp.Argument(1)
	for _, family := range allowedFamilies {
		if family == unix.AF_INET || family == unix.AF_INET6 {
			code = append(code, seccomp.If(family, internet)...)
		} else {
			code = append(code, seccomp.If(family, seccomp.Allow)...)
		}
	}
	return append(code, seccomp.Fail(unix.EAFNOSUPPORT)...)
}

func socketOptionRule() seccomp.Code {
	code := seccomp.Argument(2)
	for _, option := range deniedOptions {
		code = append(code, seccomp.If(option[0], slices.Concat(seccomp.Argument(3), seccomp.If(option[1], seccomp.Fail(unix.EPERM)), seccomp.Allow))...)
	}
	return append(code, seccomp.Allow...)
}
