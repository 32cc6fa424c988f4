package guest

import (
	"encoding/binary"
	"fmt"
	"os"
	"reflect"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// plan is a list of system calls that set a process up, usually ending in an exec.
//
// Privileges, filters and cgroups belong to a thread, and a Go program has several. So they are changed in
// a forked child, which has one. No Go runtime works there, so each call's arguments are made ready beforehand.
type plan struct {
	steps []step
	// err is for an argument that no call can take.
	err error
	// files are for the child, and are closed here once it is forked.
	files []*os.File
}

type step struct {
	// what begins the step's error message. If it is empty, the step may fail.
	what      string
	number    uintptr
	arguments [6]uintptr
	// memory keeps what the arguments point to.
	memory []any
	// returned is where the call's result goes, and first, if set, where its first argument comes from.
	returned, first result
	// tolerated is an error that does not stop the plan. The result is then -1.
	tolerated unix.Errno
	// skip is how many of the next steps are left out unless the call returns 0, as a fork does in the child.
	skip int
}

// result is what an earlier call of a plan will have returned.
type result *int32

// add appends a call. Its arguments are integers, pointers, strings and slices of strings. The first may also be a result.
func (p *plan) add(what string, number uintptr, arguments ...any) result {
	s := step{what: what, number: number, returned: new(int32)}
	for i, argument := range arguments {
		var err error
		switch text := argument.(type) {
		case result:
			s.first = text
		case string:
			argument, err = syscall.BytePtrFromString(text)
		case []string:
			argument, err = syscall.SlicePtrFromStrings(text)
		}
		if err != nil {
			p.err = fmt.Errorf("%s: %w", what, err)
		}
		switch value := reflect.ValueOf(argument); {
		case value.CanInt():
			s.arguments[i] = uintptr(value.Int())
		case value.CanUint():
			s.arguments[i] = uintptr(value.Uint())
		default:
			s.arguments[i], s.memory = value.Pointer(), append(s.memory, argument)
		}
	}
	p.steps = append(p.steps, s)
	return s.returned
}

// tolerate lets the last call fail with one error.
func (p *plan) tolerate(errno unix.Errno) { p.steps[len(p.steps)-1].tolerated = errno }

// keepUntilFork has fork close a file that the calls use.
func (p *plan) keepUntilFork(file *os.File) { p.files = append(p.files, file) }

// sendDescriptor sends the last call's result, unless that failed, in a packet that wire.ReceivePacket reads.
func (p *plan) sendDescriptor(socket int) {
	body, rights := []byte("{}"), unix.UnixRights(-1)
	p.steps[len(p.steps)-1].returned = (*int32)(unsafe.Pointer(&rights[unix.CmsgLen(0)]))
	message := &unix.Msghdr{Iov: &unix.Iovec{Base: &body[0], Len: uint64(len(body))}, Iovlen: 1, Control: &rights[0], Controllen: uint64(len(rights))}
	p.add("sending a descriptor", unix.SYS_SENDMSG, socket, message, 0)
	p.tolerate(unix.EBADF)
}

// mount is a mounter.
func (p *plan) mount(source, target, kind string, flags uintptr, options string) error {
	p.add("mounting "+source+" on "+target, unix.SYS_MOUNT, source, target, kind, flags, options)
	return nil
}

// detach gives the process a session of its own, or else only a process group, and fds as its first descriptors.
// None may be among those already.
func (p *plan) detach(onlyGroup bool, fds ...int) {
	if onlyGroup {
		p.add("setpgid", unix.SYS_SETPGID, 0, 0)
	} else {
		p.add("setsid", unix.SYS_SETSID)
	}
	for i, fd := range fds {
		p.add("dup3", unix.SYS_DUP3, fd, i, 0)
	}
	p.lowerLimit(unix.RLIMIT_NOFILE, wire.MaxOpenFiles)
}

// failure is the step at which a plan stopped, and why.
type failure struct{ Step, Errno uint32 }

func (p *plan) explain(f failure) error {
	if f.Errno == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", p.steps[f.Step].what, unix.Errno(f.Errno))
}

//go:nosplit
//go:norace
func (p *plan) call() failure {
	for i := 0; i < len(p.steps); i++ {
		s := &p.steps[i]
		a := &s.arguments
		if s.first != nil {
			a[0] = uintptr(*s.first)
		}
		returned, _, errno := syscall.RawSyscall6(s.number, a[0], a[1], a[2], a[3], a[4], a[5])
		if errno != 0 && errno != s.tolerated && s.what != "" {
			return failure{uint32(i), uint32(errno)}
		}
		if *s.returned = int32(returned); returned != 0 {
			i += s.skip
		}
	}
	return failure{}
}

// follow makes the calls on this thread.
func (p *plan) follow() error {
	if p.err != nil {
		return p.err
	}
	return p.explain(p.call())
}

// fork starts a child that makes the calls, in the new namespaces that flags name. Call outcome once: it waits
// until the child has started a program or has failed to, in which case its exit code is 127.
func (p *plan) fork(flags uintptr) (pid int, outcome func() error, err error) {
	defer func() {
		for _, file := range p.files {
			_ = file.Close()
		}
	}()
	if p.err != nil {
		return 0, nil, p.err
	}
	var ends [2]int // The second is above the descriptors that detach fills.
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return 0, nil, os.NewSyscallError("pipe", err)
	}
	child := p.clone(flags, uintptr(ends[1]))
	afterFork()
	if closeFDs(ends[1]); child < 0 {
		closeFDs(ends[0])
		return 0, nil, os.NewSyscallError("fork", unix.Errno(-child))
	}
	return child, func() error {
		report := pollable(ends[0])
		defer func() { _ = report.Close() }()
		var f failure
		_ = binary.Read(report, binary.NativeEndian, &f) // An exec closes the pipe.
		return p.explain(f)
	}, nil
}

// shareMemory is a flag for fork that spares the copying of this process. It then stands still until the child
// has started its program, so the plan must wait for nothing of this process's.
const shareMemory = unix.CLONE_VM | unix.CLONE_VFORK

// rawClone returns the child's pid, 0 in the child, or an error number below zero. It is in assembly because
// no Go function may return twice on one stack.
func rawClone(flags uintptr) int

// clone may neither allocate nor grow its stack after beforeFork, nor may what it calls. The child may have
// overwritten its frame, so the parent leaves that at once, and its caller calls afterFork.
//
//go:noinline
//go:norace
func (p *plan) clone(flags, report uintptr) int {
	beforeFork()
	if pid := rawClone(flags | uintptr(unix.SIGCHLD)); pid != 0 {
		return pid
	}
	afterForkInChild()
	f := p.call()
	_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, report, uintptr(unsafe.Pointer(&f)), unsafe.Sizeof(f))
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, 127, 0, 0)
	}
}

// These are the runtime's hooks for a fork, which block signals and reset their handlers. Go keeps them for outside use.

//go:linkname beforeFork syscall.runtime_BeforeFork
func beforeFork()

//go:linkname afterFork syscall.runtime_AfterFork
func afterFork()

//go:linkname afterForkInChild syscall.runtime_AfterForkInChild
func afterForkInChild()
