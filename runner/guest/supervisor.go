package guest

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
	"github.com/reprise/reprise/runner/internal/wire"
)

// supervisor answers, in the guest, the few system calls of one cell's processes that Linux cannot be
// set up to answer as a task expects: see rename.go, affinity.go and socketcall.go. A seccomp filter holds
// each such call until then. The supervisor serves them in turn, and ends with the cell's last process.
// gVisor needs none.
type supervisor struct {
	guest *guest
	// listener is the filter's descriptor.
	listener int
	// firstCPU is where the cell's share of the host's CPUs begins.
	firstCPU int
}

// heldCall is struct seccomp_notif.
type heldCall struct {
	id                 uint64
	pid, _             uint32
	number, arch       uint32
	instructionPointer uint64
	arguments          [6]uint64
}

// answer is struct seccomp_notif_resp.
type answer struct {
	id    uint64
	value int64
	errno int32
	flags uint32
}

// proceed has the kernel make the call after all.
var proceed = answer{flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}

// answerWith returns the value, or else the error.
func answerWith(value int, err error) answer {
	if err == nil {
		return answer{value: int64(value)}
	}
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok {
		errno = unix.EIO
	}
	return answer{errno: -int32(errno)}
}

// supervise has the plan's process install the filter and send its listener to a new supervisor.
func (g *guest) supervise(p *plan, cell wire.Cell) error {
	var calls []uint32
	if !cell.Verifier { // A held call does not stop for the tracer, which therefore sees to renames itself.
		calls = slices.Clone(seccomp.Renames)
	}
	if g.boot.Kernel == wire.KernelHost && g.boot.CPUs < runtime.NumCPU() {
		calls = append(calls, unix.SYS_SCHED_GETAFFINITY)
	}
	program := seccomp.Program(func(abi seccomp.ABI) seccomp.Code {
		// A listener of the task's own could let the socket calls through.
		noListener := slices.Concat(seccomp.Argument(2), seccomp.IfAny(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, seccomp.Fail(unix.EBUSY)), seccomp.Allow)
		return slices.Concat(
			abi.On(seccomp.Notify, calls...), abi.OnSocketCall(seccomp.Notify, supervisedSocketCalls...), abi.On(noListener, unix.SYS_SECCOMP),
		)
	})
	ours, theirs, err := wire.SocketPair(unix.SOCK_SEQPACKET)
	if err != nil {
		return err
	}
	p.keepUntilFork(theirs)
	p.add("installing the supervisor's filter", unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, listenerFlags(),
		&unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	p.tolerate(unix.EBUSY) // A process has one listener at most, and Reprise may run under one.
	p.sendDescriptor(int(theirs.Fd()))
	go func() {
		fds, _ := wire.ReceivePacket(ours, &struct{}{})
		_ = ours.Close()
		if len(fds) == 1 {
			(&supervisor{guest: g, listener: fds[0], firstCPU: rand.IntN(runtime.NumCPU())}).serve()
		}
	}()
	return nil
}

// listenerFlags keeps signals from interrupting a call that is being answered, where the kernel can (5.19 and later).
var listenerFlags = sync.OnceValue(func() uintptr {
	const both = unix.SECCOMP_FILTER_FLAG_NEW_LISTENER | unix.SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
	if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, both, 0); errno == unix.EFAULT {
		return both
	}
	return unix.SECCOMP_FILTER_FLAG_NEW_LISTENER
})

func (s *supervisor) serve() {
	file := pollable(s.listener)
	defer func() { _ = file.Close() }()
	raw, err := file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(uintptr) (ended bool) {
		for { // Receiving blocks whatever the descriptor's flags, so look first.
			state := []unix.PollFd{{Fd: int32(s.listener), Events: unix.POLLIN}}
			if _, err := unix.Poll(state, 0); err == unix.EINTR {
				continue
			} else if state[0].Revents&unix.POLLIN == 0 {
				return state[0].Revents&unix.POLLHUP != 0
			}
			var call heldCall
			if _, err := s.control(unix.SECCOMP_IOCTL_NOTIF_RECV, unsafe.Pointer(&call)); err == nil {
				s.guest.requests.Add(1) // A series waits for it before it takes the sandbox's disk away.
				reply := s.answer(&call)
				s.guest.requests.Add(-1)
				reply.id = call.id
				_, _ = s.control(unix.SECCOMP_IOCTL_NOTIF_SEND, unsafe.Pointer(&reply)) // The process may have been killed.
			}
		}
	})
}

func (s *supervisor) control(request uintptr, argument unsafe.Pointer) (int, error) {
	for {
		result, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(s.listener), request, uintptr(argument))
		if errno == 0 {
			return int(result), nil
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (s *supervisor) answer(call *heldCall) answer {
	number := call.number
	if compat := seccomp.Compat(); call.arch == compat.Arch {
		for i := range call.arguments {
			call.arguments[i] &= 1<<32 - 1
		}
		if compat.IsSocketCall(number) {
			return s.socketCall(call)
		}
		number, _ = compat.Native(number)
	}
	if number == unix.SYS_SCHED_GETAFFINITY {
		return s.affinity(call)
	}
	s.prepareRename(call, number)
	return proceed
}

// isWaiting reports whether the process is still in the call, so that its pid and its memory are still the call's.
func (s *supervisor) isWaiting(call *heldCall) bool {
	_, err := s.control(unix.SECCOMP_IOCTL_NOTIF_ID_VALID, unsafe.Pointer(&call.id))
	return err == nil
}

// proc returns the path of an entry of the caller's folder in /proc.
func (call *heldCall) proc(name string) string {
	return "/proc/" + strconv.Itoa(int(call.pid)) + "/" + name
}

// read returns as much of the caller's memory, up to size bytes, as can be read.
func (call *heldCall) read(address uint64, size int) []byte {
	data := make([]byte, size+1)
	local := []unix.Iovec{{Base: &data[0], Len: uint64(size)}}
	n, _ := unix.ProcessVMReadv(int(call.pid), local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	return data[:max(n, 0)]
}

// path returns a path from the caller's memory, or "".
func (call *heldCall) path(address uint64) string {
	if name, _, ended := bytes.Cut(call.read(address, unix.PathMax), []byte{0}); ended {
		return string(name)
	}
	return ""
}

// status returns the values of one line of the caller's status.
func (call *heldCall) status(key string) []string {
	text, _ := os.ReadFile(call.proc("status"))
	_, rest, _ := strings.Cut(string(text), "\n"+key+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}
