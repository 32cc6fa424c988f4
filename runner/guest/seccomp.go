package guest

import (
	"runtime"

	"golang.org/x/sys/unix"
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

// allowedFamilies leaves out AF_VSOCK above all, which crosses network namespaces.
var allowedFamilies = []uint32{unix.AF_UNIX, unix.AF_INET, unix.AF_INET6, unix.AF_NETLINK}

const (
	// newestCall is the last system call that this list was checked against.
	newestCall = unix.SYS_FCHMODAT2

	namespaceFlags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
		unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP

	// Offsets in struct seccomp_data, on a little-endian machine.
	offsetNumber, offsetArch, offsetFirstArgument = 0, 4, 16
)

// sandboxFilter is assembled here, because a library's tables of system calls would be built at each
// start of the guest, and each cell is one.
func sandboxFilter() []unix.SockFilter {
	load := func(offset uint32) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: offset}
	}
	jump := func(test uint16, value uint32, ifTrue, ifFalse int) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_JMP | test | unix.BPF_K, K: value, Jt: uint8(ifTrue), Jf: uint8(ifFalse)}
	}
	fail := func(errno unix.Errno) unix.SockFilter {
		return unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(errno)}
	}
	allow := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW}
	arch := map[string]uint32{"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64}[runtime.GOARCH]

	filter := []unix.SockFilter{
		load(offsetArch), jump(unix.BPF_JEQ, arch, 1, 0), fail(unix.ENOSYS),
		load(offsetNumber), jump(unix.BPF_JGT, newestCall, 0, 1), fail(unix.ENOSYS),
		// A filter cannot read clone3's flags; on ENOSYS, libc uses clone.
		jump(unix.BPF_JEQ, unix.SYS_CLONE3, 0, 1), fail(unix.ENOSYS),
	}
	for _, call := range deniedCalls {
		filter = append(filter, jump(unix.BPF_JEQ, call, 0, 1), fail(unix.EPERM))
	}
	for _, call := range []uint32{unix.SYS_CLONE, unix.SYS_UNSHARE} {
		filter = append(filter, jump(unix.BPF_JEQ, call, 0, 4),
			load(offsetFirstArgument), jump(unix.BPF_JSET, namespaceFlags, 0, 1), fail(unix.EPERM), allow)
	}
	filter = append(filter, jump(unix.BPF_JEQ, unix.SYS_SOCKET, 0, len(allowedFamilies)+2), load(offsetFirstArgument))
	for i, family := range allowedFamilies {
		filter = append(filter, jump(unix.BPF_JEQ, family, len(allowedFamilies)-i, 0))
	}
	return append(filter, fail(unix.EAFNOSUPPORT), allow)
}
