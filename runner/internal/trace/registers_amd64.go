package trace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// loaders are where programs find the dynamic loader.
var loaders = []string{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-musl-x86_64.so.1"}

// olderCalls are the forms without a folder's descriptor, which only some architectures have.
func olderCalls() map[uint32]call {
	return map[uint32]call{
		unix.SYS_OPEN:     {action: open, path: 1, flags: 2},
		unix.SYS_CREAT:    {action: open, path: 1},
		unix.SYS_STAT:     {action: look, path: 1},
		unix.SYS_LSTAT:    {action: look, path: 1, noFollow: true},
		unix.SYS_ACCESS:   {action: look, path: 1},
		unix.SYS_READLINK: {action: look, path: 1, noFollow: true},
		unix.SYS_MKDIR:    {action: create, path: 1, noFollow: true},
		unix.SYS_MKNOD:    {action: create, path: 1, noFollow: true},
		unix.SYS_SYMLINK:  {action: create, path: 2, noFollow: true},
		unix.SYS_CHMOD:    {action: alter, path: 1},
		unix.SYS_CHOWN:    {action: alter, path: 1},
		unix.SYS_LCHOWN:   {action: alter, path: 1, noFollow: true},
		unix.SYS_UNLINK:   {action: remove, path: 1, noFollow: true},
		unix.SYS_RMDIR:    {action: remove, path: 1, noFollow: true},
		unix.SYS_RENAME:   {action: rename, path: 1, toPath: 2, noFollow: true},
		unix.SYS_LINK:     {action: link, path: 1, toPath: 2, noFollow: true},
	}
}

// registers have the 64-bit layout for any thread. isCompat says that the call is one of i386's, which
// a 64-bit program can make too.
type registers struct {
	unix.PtraceRegs
	isCompat bool
}

// load and store avoid the requests for register sets, whose layout follows the thread's mode.
func (r *registers) load(id int) bool { return r.transfer(unix.PTRACE_GETREGS, id) }
func (r *registers) store(id int)     { r.transfer(unix.PTRACE_SETREGS, id) }

func (r *registers) transfer(request, id int) bool {
	_, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(id), 0, uintptr(unsafe.Pointer(&r.PtraceRegs)), 0, 0)
	return errno == 0
}

func (r *registers) number() uint32  { return uint32(r.Orig_rax) }
func (r *registers) stack() uint64   { return r.Rsp }
func (r *registers) result() *uint64 { return &r.Rax }

// argument counts from 1.
func (r *registers) argument(n int) *uint64 {
	if r.isCompat {
		return [...]*uint64{&r.Rbx, &r.Rcx, &r.Rdx, &r.Rsi, &r.Rdi, &r.Rbp}[n-1]
	}
	return [...]*uint64{&r.Rdi, &r.Rsi, &r.Rdx, &r.R10, &r.R8, &r.R9}[n-1]
}

// setNumber changes which call the kernel makes, once the registers are stored. It makes none for -1.
func (r *registers) setNumber(_ int, number int32) { r.Orig_rax = uint64(int64(number)) }

// rewind turns the registers of a call's start into those from which it is made again.
func (r *registers) rewind() { r.Rip, r.Rax = r.Rip-2, r.Orig_rax }
