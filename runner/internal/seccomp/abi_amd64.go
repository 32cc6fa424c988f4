package seccomp

import "golang.org/x/sys/unix"

var abis = []ABI{{Arch: unix.AUDIT_ARCH_X86_64}, compat}

// compat is i386. It lists the calls that any filter or the tracer names, and must gain each one that they
// come to name. Some have older forms, or wider ones, with the same arguments in the same places.
var compat = ABI{Arch: unix.AUDIT_ARCH_I386, socketCall: 102, forms: [][2]uint32{
	{unix.SYS_ACCESS, 33}, {unix.SYS_ACCT, 51}, {unix.SYS_ADD_KEY, 286}, {unix.SYS_BPF, 357}, {unix.SYS_CHDIR, 12},
	{unix.SYS_CHMOD, 15}, {unix.SYS_CHOWN, 182}, {unix.SYS_CHOWN, 212}, {unix.SYS_CHROOT, 61}, {unix.SYS_CLOCK_SETTIME, 264},
	{unix.SYS_CLOCK_SETTIME, 404}, {unix.SYS_CLONE, 120}, {unix.SYS_CLOSE, 6}, {unix.SYS_CREAT, 8}, {unix.SYS_DELETE_MODULE, 129},
	{unix.SYS_EXECVE, 11}, {unix.SYS_EXECVEAT, 358}, {unix.SYS_FACCESSAT, 307}, {unix.SYS_FANOTIFY_INIT, 338},
	{unix.SYS_FCHMODAT, 306}, {unix.SYS_FCHOWNAT, 298}, {unix.SYS_FINIT_MODULE, 350}, {unix.SYS_GETDENTS64, 220},
	{unix.SYS_INIT_MODULE, 128}, {unix.SYS_KEXEC_LOAD, 283}, {unix.SYS_KEYCTL, 288}, {unix.SYS_LCHOWN, 16}, {unix.SYS_LCHOWN, 198},
	{unix.SYS_LINK, 9}, {unix.SYS_LINKAT, 303}, {unix.SYS_LSEEK, 19}, {unix.SYS_LSTAT, 84}, {unix.SYS_LSTAT, 107},
	{unix.SYS_LSTAT, 196}, {unix.SYS_MIGRATE_PAGES, 294}, {unix.SYS_MKDIR, 39}, {unix.SYS_MKDIRAT, 296}, {unix.SYS_MKNOD, 14},
	{unix.SYS_MKNODAT, 297}, {unix.SYS_MOUNT, 21}, {unix.SYS_MOVE_PAGES, 317}, {unix.SYS_NEWFSTATAT, 300}, {unix.SYS_OPEN, 5},
	{unix.SYS_OPENAT, 295}, {unix.SYS_OPEN_BY_HANDLE_AT, 342}, {unix.SYS_PERF_EVENT_OPEN, 336}, {unix.SYS_PIVOT_ROOT, 217},
	{unix.SYS_PROCESS_VM_READV, 347}, {unix.SYS_PROCESS_VM_WRITEV, 348}, {unix.SYS_PTRACE, 26}, {unix.SYS_QUOTACTL, 131},
	{unix.SYS_READLINK, 85}, {unix.SYS_READLINKAT, 305}, {unix.SYS_REBOOT, 88}, {unix.SYS_RENAME, 38}, {unix.SYS_RENAMEAT, 302},
	{unix.SYS_RENAMEAT2, 353}, {unix.SYS_REQUEST_KEY, 287}, {unix.SYS_RMDIR, 40}, {unix.SYS_SCHED_GETAFFINITY, 242},
	{unix.SYS_SECCOMP, 354}, {unix.SYS_SENDMMSG, 345}, {unix.SYS_SENDMSG, 370}, {unix.SYS_SETGROUPS, 81}, {unix.SYS_SETGROUPS, 206},
	{unix.SYS_SETSOCKOPT, 366}, {unix.SYS_SETTIMEOFDAY, 25}, {unix.SYS_SETTIMEOFDAY, 79}, {unix.SYS_SOCKET, 359},
	{unix.SYS_STAT, 18}, {unix.SYS_STAT, 106}, {unix.SYS_STAT, 195}, {unix.SYS_STATX, 383}, {unix.SYS_SWAPOFF, 115},
	{unix.SYS_SWAPON, 87}, {unix.SYS_SYMLINK, 83}, {unix.SYS_SYMLINKAT, 304}, {unix.SYS_SYSLOG, 103}, {unix.SYS_TRUNCATE, 92},
	{unix.SYS_TRUNCATE, 193}, {unix.SYS_UMOUNT2, 22}, {unix.SYS_UMOUNT2, 52}, {unix.SYS_UNLINK, 10}, {unix.SYS_UNLINKAT, 301},
	{unix.SYS_UNSHARE, 310}, {unix.SYS_USERFAULTFD, 374}, {unix.SYS_VHANGUP, 111},
}}

// Renames lists the calls that rename a file.
var Renames = []uint32{unix.SYS_RENAME, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
