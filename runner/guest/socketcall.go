package guest

import (
	"encoding/binary"
	"runtime"
	"slices"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/seccomp"
)

// The 32-bit glibc makes every call on a socket through socketcall, whose arguments are in memory. A filter
// cannot read them, and another thread could change them after the supervisor had. So the supervisor makes
// the two calls that sandboxFilter restricts itself, from its own copy and without any capability.

var supervisedSocketCalls = []uint32{seccomp.CallSocket, seccomp.CallSetsockopt}

// maxOption bounds an option's value. The longer ones hold pointers, or differ between the ABIs.
const maxOption = 12

func (s *supervisor) socketCall(call *heldCall) answer {
	arguments := make([]uint32, 5)
	if call.arguments[0] == seccomp.CallSocket {
		arguments = arguments[:3]
	}
	if _, err := binary.Decode(call.read(call.arguments[1], 4*len(arguments)), binary.NativeEndian, arguments); err != nil {
		return answerWith(0, unix.EFAULT)
	}
	if call.arguments[0] == seccomp.CallSocket {
		return answerWith(s.makeSocket(call, arguments[0], arguments[1], arguments[2]))
	}
	return answerWith(0, s.setOption(call, arguments[0], [2]uint32(arguments[1:3]), arguments[3], arguments[4]))
}

// makeSocket returns the caller's descriptor for a new socket.
func (s *supervisor) makeSocket(call *heldCall, family, kind, protocol uint32) (int, error) {
	if !slices.Contains(allowedFamilies, family) {
		return 0, unix.EAFNOSUPPORT
	}
	var fd int
	err := inNetworkOf(call, func() (err error) {
		fd, err = unix.Socket(int(family), int(kind)|unix.SOCK_CLOEXEC, int(protocol))
		return err
	})
	if err != nil {
		return 0, err
	}
	defer closeFDs(fd)
	request := struct { // struct seccomp_notif_addfd
		id                                 uint64
		flags, source, target, targetFlags uint32
	}{id: call.id, source: uint32(fd), targetFlags: kind & unix.SOCK_CLOEXEC}
	return s.control(unix.SECCOMP_IOCTL_NOTIF_ADDFD, unsafe.Pointer(&request))
}

func (s *supervisor) setOption(call *heldCall, socket uint32, option [2]uint32, address, size uint32) error {
	isTime := func(names ...uint32) bool { return option[0] == unix.SOL_SOCKET && slices.Contains(names, option[1]) }
	switch {
	case slices.Contains(deniedOptions, option):
		return unix.EPERM
	case size > maxOption && (size != 16 || !isTime(unix.SO_RCVTIMEO_NEW, unix.SO_SNDTIMEO_NEW)):
		return unix.ENOPROTOOPT
	}
	value := call.read(uint64(address), int(size))
	if len(value) != int(size) {
		return unix.EFAULT
	}
	if size == 8 && isTime(unix.SO_RCVTIMEO_OLD, unix.SO_SNDTIMEO_OLD) { // Both fields of a timeval widen.
		value = slices.Concat(value[:4], make([]byte, 4), value[4:], make([]byte, 4))
	}
	fd, err := call.copyDescriptor(int(socket))
	if err != nil {
		return err
	}
	defer closeFDs(fd)
	if !s.isWaiting(call) {
		return unix.ESRCH
	}
	return inNetworkOf(call, func() error { return unix.SetsockoptString(fd, int(option[0]), int(option[1]), string(value)) })
}

func (call *heldCall) copyDescriptor(fd int) (int, error) {
	pid := 0
	if ids := call.status("Tgid"); len(ids) > 0 {
		pid, _ = strconv.Atoi(ids[0])
	}
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return 0, err
	}
	defer closeFDs(process)
	return unix.PidfdGetfd(process, fd, 0)
}

// inNetworkOf calls do on a thread that is in the caller's network namespace and has no capabilities.
func inNetworkOf(call *heldCall, do func() error) error {
	namespace, err := unix.Open(call.proc("ns/net"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFDs(namespace)
	return onSpareThread(func() error {
		if err := unix.Setns(namespace, unix.CLONE_NEWNET); err != nil {
			return err
		}
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &new([2]unix.CapUserData)[0]); err != nil {
			return err
		}
		return do()
	})
}

// onSpareThread calls do on a thread that then ends, so that do may change it in any way.
func onSpareThread(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			result <- do()
			return
		}
		// The main thread never ends, and /proc shows it. While it is held here, the next goroutine gets another.
		defer runtime.UnlockOSThread()
		result <- onSpareThread(do)
	}()
	return <-result
}
