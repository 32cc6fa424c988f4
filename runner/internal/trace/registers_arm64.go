package trace

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// loaders are where programs find the dynamic loader.
var loaders = []string{"/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-aarch64.so.1"}

// olderCalls are the forms without a folder's descriptor, which only some architectures have.
func olderCalls() map[uint32]call { return nil }

// isCompat is never set here.
type registers struct {
	unix.PtraceRegs
	isCompat bool
}

func (r *registers) load(id int) bool { return unix.PtraceGetRegs(id, &r.PtraceRegs) == nil }
func (r *registers) store(id int)     { _ = unix.PtraceSetRegs(id, &r.PtraceRegs) }

func (r *registers) number() uint32  { return uint32(r.Regs[8]) }
func (r *registers) stack() uint64   { return r.Sp }
func (r *registers) result() *uint64 { return &r.Regs[0] }

// argument counts from 1.
func (r *registers) argument(n int) *uint64 { return &r.Regs[n-1] }

// rewind turns the registers of a call's start into those from which it is made again.
func (r *registers) rewind() { r.Pc -= 4 }

// setNumber changes which call the kernel makes, and to none for -1. The number is a register set of its own.
func (r *registers) setNumber(id int, number int32) {
	const systemCallSet = 0x404
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&number)), Len: 4}
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_SETREGSET, uintptr(id), systemCallSet, uintptr(unsafe.Pointer(&vector)), 0, 0)
}
