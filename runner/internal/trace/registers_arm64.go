package trace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// loaders are where programs find the dynamic loader.
var loaders = []string{"/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"}

// olderCalls are the forms without a folder's descriptor, which only some architectures have.
func olderCalls() map[uint32]call { return nil }

type registers struct{ unix.PtraceRegs }

func (r *registers) number() uint32  { return uint32(r.Regs[8]) }
func (r *registers) stack() uint64   { return r.Sp }
func (r *registers) result() *uint64 { return &r.Regs[0] }

// argument counts from 1.
func (r *registers) argument(n int) *uint64 { return &r.Regs[n-1] }

// skip keeps the kernel from making the thread's call. The call's number is a register set of its own.
func (r *registers) skip(id int) {
	const systemCallSet = 0x404
	none := int32(-1)
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&none)), Len: 4}
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SETREGSET, uintptr(id), systemCallSet, uintptr(unsafe.Pointer(&vector)), 0, 0)
}
