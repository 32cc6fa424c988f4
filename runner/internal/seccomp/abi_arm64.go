package seccomp

import "golang.org/x/sys/unix"

// Most arm64 servers cannot run 32-bit programs.
var (
	compat ABI
	abis   = []ABI{{Arch: unix.AUDIT_ARCH_AARCH64}}
)

// Renames lists the calls that rename a file.
var Renames = []uint32{unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2}
