package trace

import (
	"bytes"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	pageSize = 4096
	// maxString and maxStrings bound what is read of a command line or an environment.
	maxString, maxStrings = 128 << 10, 1 << 16
)

// thread is one traced thread. Its methods are for while it is stopped. Their failures are ignored
// where they can only mean that it has been killed.
type thread struct {
	id int
	*process
	// next is what the process becomes if the execve that this thread is in succeeds.
	next program
	// lastLook is the path whose status the thread asked for last: see hidesModule.
	lastLook string
	// errands are calls to make before the thread's own, and hasInput says that its standard input is its to read: see disinherit.
	errands  []func()
	hasInput bool

	// registers are those of the present stop. page holds the memory at pageAddress, if that is not zero.
	registers   registers
	page        []byte
	pageAddress uint64
	// atExit is called, last first, when the present call returns.
	atExit []func(result int64)
	// entering says that the thread will stop once more before the call is made.
	entering bool
}

func ptrace(request, id, data int) error {
	if _, _, errno := unix.RawSyscall6(unix.SYS_PTRACE, uintptr(request), uintptr(id), 0, uintptr(data), 0, 0); errno != 0 {
		return errno
	}
	return nil
}

func (th *thread) loadRegisters() bool {
	th.pageAddress = 0
	return th.registers.load(th.id)
}

func (th *thread) storeRegisters() { th.registers.store(th.id) }

func (th *thread) argument(n int) uint64 { return *th.registers.argument(n) & th.wordMask() }

// fail makes the present call return an error without being made.
func (th *thread) fail(errno unix.Errno) {
	th.entering = false
	th.registers.setNumber(th.id, -1)
	*th.registers.result() = uint64(-int64(errno))
	th.storeRegisters()
}

// onExit has f called with the present call's result.
func (th *thread) onExit(f func(result int64)) { th.atExit = append(th.atExit, f) }

func (th *thread) leave() {
	if th.loadRegisters() {
		result := int64(*th.registers.result())
		for i := len(th.atExit) - 1; i >= 0; i-- {
			th.atExit[i](result)
		}
	}
	th.atExit = nil
}

// read returns nil unless all of the memory can be read.
func (th *thread) read(address uint64, size int) []byte {
	data := make([]byte, size)
	if size == 0 {
		return data
	}
	n, _ := unix.ProcessVMReadv(th.id, []unix.Iovec{{Base: &data[0], Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if n != size {
		return nil
	}
	return data
}

func (th *thread) write(address uint64, data []byte) bool {
	n, _ := unix.ProcessVMWritev(th.id, []unix.Iovec{{Base: &data[0], Len: uint64(len(data))}}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(data)}}, 0)
	if n != len(data) { // Only ptrace can make a stack grow.
		n, _ = unix.PtracePokeData(th.id, uintptr(address), data)
	}
	return n == len(data)
}

// restOfPage returns the memory from an address to the end of its page, or nil.
func (th *thread) restOfPage(address uint64) []byte {
	if start := address &^ (pageSize - 1); start != th.pageAddress || start == 0 {
		if th.page, th.pageAddress = th.read(start, pageSize), start; th.page == nil {
			th.pageAddress = 0
			return nil
		}
	}
	return th.page[address%pageSize:]
}

// text reads a C string, and reports whether there is one.
func (th *thread) text(address uint64) (string, bool) {
	var text []byte
	for len(text) < maxString {
		at := address + uint64(len(text))
		var rest []byte
		if at&^(pageSize-1) == th.pageAddress {
			rest = th.restOfPage(at)
		} else { // Most paths are short.
			rest = th.read(at, min(256+len(text), pageSize-int(at%pageSize)))
		}
		if rest == nil {
			return "", false
		}
		part, _, ended := bytes.Cut(rest, []byte{0})
		if text = append(text, part...); ended {
			return string(text), true
		}
	}
	return "", false
}

// texts reads an array of C strings that ends in a null pointer, and returns the pointers too.
func (th *thread) texts(address uint64) (texts []string, pointers []uint64) {
	for len(pointers) < maxStrings {
		rest := th.restOfPage(address + uint64(th.wordSize()*len(pointers)))
		if len(rest) < th.wordSize() || th.word(rest) == 0 {
			break
		}
		pointers = append(pointers, th.word(rest))
	}
	for _, pointer := range pointers {
		th.restOfPage(pointer)
		text, _ := th.text(pointer)
		texts = append(texts, text)
	}
	return texts, pointers
}

// scratch lends the memory below a thread's stack to the present call, and puts it back afterwards.
type scratch struct {
	th   *thread
	next uint64
}

func (th *thread) scratch() *scratch {
	const redZone = 128
	return &scratch{th, th.registers.stack() - redZone}
}

// put returns the address at which the data now is, or 0, which no call accepts.
func (s *scratch) put(data []byte) uint64 {
	s.next = (s.next - uint64(len(data))) &^ 7
	th, address := s.th, s.next
	if address > th.wordMask() { // A 64-bit program has made a 32-bit call.
		return 0
	}
	if before := th.read(address, len(data)); before != nil {
		th.onExit(func(int64) { th.write(address, before) })
	}
	if !th.write(address, data) {
		return 0
	}
	return address
}

func (s *scratch) putText(text string) uint64 { return s.put(append([]byte(text), 0)) }

// replace gives the present call another argument. The program finds its own again afterwards.
func (th *thread) replace(n int, value uint64) {
	before := *th.registers.argument(n)
	*th.registers.argument(n) = value
	th.storeRegisters()
	th.onExit(func(int64) {
		if th.registers.argument(n) != th.registers.result() {
			*th.registers.argument(n) = before
			th.storeRegisters()
		}
	})
}

// proc returns the path of an entry of the thread's folder in /proc.
func (th *thread) proc(name string) string { return "/proc/" + strconv.Itoa(th.id) + "/" + name }

// openPath returns the path of one of the thread's descriptors, or of its working folder for
// AT_FDCWD. It is empty if there is none, or if it is too long.
func (th *thread) openPath(fd int) string {
	name := "cwd"
	if fd != unix.AT_FDCWD {
		name = "fd/" + strconv.Itoa(fd)
	}
	target, _ := os.Readlink(th.proc(name))
	return target
}
