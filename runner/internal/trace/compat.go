package trace

import (
	"encoding/binary"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
	"github.com/reprise/reprise/runner/internal/wire"
)

// This file is about the system calls of 32-bit programs, which have other numbers, registers and sizes.

// identifyCall notes the ABI of the call that the thread has stopped at, and returns its 64-bit number.
func (th *thread) identifyCall() uint32 {
	compat, number := seccomp.Compat(), th.registers.number()
	native, known := compat.Native(number)
	if compat.IsSocketCall(number) { // Only this one of them stops.
		native, known = unix.SYS_SENDMSG, true
	}
	// Most numbers mean nothing to the tracer in one of the two ABIs, which spares it the question.
	th.registers.isCompat = compat.Arch != 0 && known && th.callArch() == compat.Arch
	if th.registers.isCompat {
		return native
	}
	return number
}

// callArch returns 0 on gVisor, which runs no 32-bit programs.
func (th *thread) callArch() uint32 {
	var info struct{ op, arch uint32 } // The start of struct ptrace_syscall_info.
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_GET_SYSCALL_INFO, uintptr(th.id), unsafe.Sizeof(info), uintptr(unsafe.Pointer(&info)), 0, 0)
	return info.arch
}

// wordSize is that of a pointer in the present call.
func (th *thread) wordSize() int {
	if th.registers.isCompat {
		return 4
	}
	return 8
}

func (th *thread) wordMask() uint64 { return math.MaxUint64 >> (64 - 8*th.wordSize()) }

// word decodes the pointer at the start of data.
func (th *thread) word(data []byte) uint64 {
	var wide [8]byte
	copy(wide[:], data[:th.wordSize()])
	return binary.LittleEndian.Uint64(wide[:])
}

// words encodes an array of pointers.
func (th *thread) words(values []uint64) (data []byte) {
	for _, value := range values {
		data = append(data, binary.LittleEndian.AppendUint64(nil, value)[:th.wordSize()]...)
	}
	return data
}

// enterCompatSend is stricter than enterSend: it lets no descriptor pass.
func (t *Tracer) enterCompatSend(th *thread) {
	const controlLengthAt = 20 // In a 32-bit struct msghdr.
	header := th.argument(2)
	if seccomp.Compat().IsSocketCall(th.registers.number()) {
		arguments := th.read(header, 8)
		if arguments == nil {
			th.fail(unix.EFAULT)
			return
		}
		header = th.word(arguments[4:])
	}
	if length := th.read(header+controlLengthAt, 4); length == nil || th.word(length) != 0 {
		t.find(wire.Finding{Rule: wire.Traced, Detail: "the policy's 32-bit code tried to pass descriptors or credentials to another process"})
		th.fail(unix.EPERM)
	}
}
