package guest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// errInterpreterGone says that the warm interpreter died before a fork or under it.
var errInterpreterGone = errors.New("the warm interpreter has died")

// templateGrace is how long a template may take to end after one of its interpreters.
const templateGrace = 10 * time.Second

// fork is one process made by the warm interpreter.
type fork struct {
	streams
	answer *os.File
	// peer is the candidate, if this fork runs its tests.
	peer *fork
}

// python carries out one request. The host sends them one at a time.
func (g *guest) python(request *wire.Python, stop <-chan struct{}) (wire.Response, error) {
	response, err := g.runForks(request, stop)
	if !errors.Is(err, errInterpreterGone) && (err == nil || !g.lostHolder()) {
		return response, err
	}
	if !g.boot.SharedWarm {
		return wire.Response{Broken: wire.Crashed}, nil // Only the task's code can reach it.
	}
	// A shared one is beyond the task's reach. Its template now ends, and this guest with it. By not answering,
	// it leaves the host to see that for itself, so no word from inside a sandbox can earn a second try.
	time.Sleep(templateGrace)
	return response, err
}

func (g *guest) runForks(request *wire.Python, stop <-chan struct{}) (wire.Response, error) {
	if g.warm == nil {
		return wire.Response{}, errors.New("this sandbox has no warm interpreter")
	}
	before := listPIDs()
	kill := func() { killForks(before) }
	main, err := g.forkAll(request)
	if err != nil {
		kill()
		return wire.Response{}, err
	}
	ended := make(chan struct{})
	var killer sync.WaitGroup
	defer killer.Wait()
	defer close(ended)
	killer.Go(func() {
		select {
		case <-stop:
		case <-ended:
		}
		for { // The fork may not exist yet when the host asks.
			select {
			case <-ended:
				return
			default:
				kill()
				time.Sleep(5 * time.Millisecond)
			}
		}
	})
	status, err := main.wait(kill)
	return main.response(exitCode(status)), err
}

// forkAll starts the request's processes, and returns the one whose end is the request's.
func (g *guest) forkAll(request *wire.Python) (_ *fork, err error) {
	link, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer closeFDs(link[:]...)
	var o order
	defer func() { o.close(err != nil) }()
	if o.cgroups, err = g.cgroup.openForJoining(); err != nil {
		return nil, err
	}
	if request.Tests == nil {
		only, err := g.fork(&o, request, request.Input, link[0], false)
		if err != nil {
			return nil, err
		}
		return only, o.send()
	}
	candidate, err := g.fork(&o, &wire.Python{Stdin: request.Stdin}, request.Input, link[0], false)
	if err != nil {
		return nil, err
	}
	tests, err := g.fork(&o, &wire.Python{MaxOutput: request.MaxOutput}, request.Tests, link[1], true)
	if err != nil {
		return nil, err
	}
	tests.peer = candidate
	return tests, o.send()
}

// order collects the forks of one request. Those that come from one interpreter go to it in one message,
// since after each fork it has to copy again every page that it touches.
//
// A message has four numbers for each fork: how many process namespaces, other namespaces and cgroups to
// join, and an RLIMIT_NPROC. Its descriptors are the answer's pipe, the process namespace, the fork's first
// five, the other namespaces, the cgroups.
type order struct {
	// to is the interpreter for the numbers and fds that have not been sent.
	to      *interpreter
	numbers []byte
	fds     []int
	// The order closes cgroups, owned, and the sending ends of the forks' streams.
	cgroups, owned []int
	forks          []*fork
}

func (o *order) send() error {
	_, _, err := o.to.requests.WriteMsgUnix(o.numbers, unix.UnixRights(o.fds...), nil)
	o.to, o.numbers, o.fds = nil, nil, nil
	if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
		err = errInterpreterGone
	}
	if err != nil {
		return fmt.Errorf("asking the warm interpreter: %w", err)
	}
	return nil
}

func (o *order) close(failed bool) {
	closeFDs(append(o.owned, o.cgroups...)...)
	for _, f := range o.forks {
		f.release()
		if failed {
			_ = f.answer.Close()
		}
	}
}

// fork adds a fork to an order. A pristine fork keeps the interpreter's root.
func (g *guest) fork(o *order, request *wire.Python, input []byte, link int, pristine bool) (*fork, error) {
	var pids, others []string
	if g.boot.SharedWarm {
		pids = []string{"pid"}
	}
	from := g.candidates
	switch {
	case pristine && g.gvisor != nil:
		from, others = g.warm, []string{"ipc"}
	case pristine:
		from = g.warm
	case g.gvisor != nil:
		others = []string{"mnt", "ipc"}
	case g.boot.OwnUser:
		others = []string{"mnt", "net", "ipc", "user"}
	case g.boot.SharedWarm:
		others = []string{"mnt", "net", "ipc"}
	default:
		others = []string{"mnt"}
	}
	if o.to == from {
		pids = nil // It has joined that for the fork before.
	} else if o.to != nil {
		if err := o.send(); err != nil {
			return nil, err
		}
	}
	var namespaces []int
	for _, name := range append(pids, others...) {
		fd, err := g.openForksNamespace(name)
		if err != nil {
			return nil, fmt.Errorf("opening the %s namespace: %w", name, err)
		}
		namespaces, o.owned = append(namespaces, fd), append(o.owned, fd)
	}
	inputFD, err := memoryFile(input)
	if err != nil {
		return nil, err
	}
	o.owned = append(o.owned, inputFD)
	var answer [2]int
	if err := unix.Pipe2(answer[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	o.owned = append(o.owned, answer[1])
	f := &fork{answer: pollable(answer[0])}
	if f.streams, err = openStreams(request.Stdin, request.MaxOutput, request.Input != nil); err != nil {
		return nil, errors.Join(err, f.answer.Close())
	}
	o.to, o.forks = from, append(o.forks, f)

	backstop := 0
	if !pristine {
		backstop = processBackstop(g.boot)
	}
	for _, number := range []int{len(pids), len(others), len(o.cgroups), backstop} {
		o.numbers = binary.NativeEndian.AppendUint32(o.numbers, uint32(number))
	}
	o.fds = slices.Concat(o.fds, answer[1:], namespaces[:len(pids)], f.fds[:], []int{inputFD, link}, namespaces[len(pids):], o.cgroups)
	return f, nil
}

// wait returns the fork's status, or why it or its peer could not be started. It calls kill in between.
func (f *fork) wait(kill func()) (syscall.WaitStatus, error) {
	status, err := readAnswer(f.answer)
	if kill(); f.peer != nil {
		// A peer that fails to start says so before it closes the link, and so before the tests end.
		// Waiting a little for the end of one that did start spares a series polling for it.
		if text := readWithin(f.peer.answer, 20*time.Millisecond); len(text) > 0 && (text[0] < '0' || text[0] > '9') {
			err = fmt.Errorf("forking the warm interpreter: %s", text)
		}
		_ = f.peer.answer.Close()
	}
	return status, err
}

func readAnswer(answer *os.File) (syscall.WaitStatus, error) {
	defer func() { _ = answer.Close() }()
	var text [256]byte
	n, _ := answer.Read(text[:])
	if n == 0 {
		return 0, errInterpreterGone
	}
	status, err := strconv.Atoi(string(text[:n]))
	if err != nil {
		return 0, fmt.Errorf("forking the warm interpreter: %s", text[:n])
	}
	return syscall.WaitStatus(status), nil
}

// readWithin returns what a pipe holds, and waits only so long if that is nothing.
func readWithin(pipe *os.File, timeout time.Duration) []byte {
	var text [256]byte
	var n int
	if raw, err := pipe.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), text[:]) })
	}
	if n < 0 && pipe.SetReadDeadline(time.Now().Add(timeout)) == nil {
		n, _ = pipe.Read(text[:])
	}
	return text[:max(n, 0)]
}
