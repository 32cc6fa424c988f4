package guest

import (
	"errors"
	"fmt"
	"os"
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
	if !errors.Is(err, errInterpreterGone) {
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
func (g *guest) forkAll(request *wire.Python) (*fork, error) {
	link, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	defer closeFDs(link[:]...)
	if request.Tests == nil {
		return g.fork(request, request.Input, link[0], false)
	}
	candidate, err := g.fork(&wire.Python{Stdin: request.Stdin}, request.Input, link[0], false)
	if err != nil {
		return nil, err
	}
	tests, err := g.fork(&wire.Python{MaxOutput: request.MaxOutput}, request.Tests, link[1], true)
	if err != nil {
		return nil, errors.Join(err, candidate.answer.Close())
	}
	tests.peer = candidate
	return tests, nil
}

// fork sends the interpreter the numbers of process namespaces and of other namespaces to
// join, and an RLIMIT_NPROC, with these descriptors: the answer's pipe, the process namespace, the
// fork's first five, the other namespaces, the cgroups. A pristine fork keeps the interpreter's root.
func (g *guest) fork(request *wire.Python, input []byte, link int, pristine bool) (*fork, error) {
	var pids, others []string
	if g.boot.SharedWarm {
		pids = []string{"pid"}
	}
	from := g.candidates
	switch {
	case pristine:
		from = g.warm
	case from != g.warm: // It is in the sandbox's root already.
	case g.boot.OwnUser:
		others = []string{"mnt", "net", "ipc", "user"}
	case g.boot.SharedWarm:
		others = []string{"mnt", "net", "ipc"}
	default:
		others = []string{"mnt"}
	}
	var owned []int
	defer func() { closeFDs(owned...) }()
	for _, name := range append(pids, others...) {
		fd, err := unix.Open("/proc/self/ns/"+name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("opening the %s namespace: %w", name, err)
		}
		owned = append(owned, fd)
	}
	cgroupFDs, err := g.cgroup.openForJoining()
	if err != nil {
		return nil, err
	}
	owned = append(owned, cgroupFDs...)
	joined := owned[len(pids):]
	inputFD, err := memoryFile(input)
	if err != nil {
		return nil, err
	}
	defer closeFDs(inputFD)
	var answer [2]int
	if err := unix.Pipe2(answer[:], unix.O_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("pipe", err)
	}
	defer closeFDs(answer[1])
	f := &fork{answer: pollable(answer[0])}
	if f.streams, err = openStreams(request.Stdin, request.MaxOutput, request.Input != nil); err != nil {
		return nil, errors.Join(err, f.answer.Close())
	}
	defer f.release()

	fds := append([]int{answer[1]}, owned[:len(pids)]...)
	fds = append(append(fds, f.fds[0], f.fds[1], f.fds[2], inputFD, link), joined...)
	backstop := 0
	if !pristine {
		backstop = processBackstop(g.boot)
	}
	message := fmt.Appendf(nil, "%d %d %d", len(pids), len(others), backstop)
	if _, _, err := from.requests.WriteMsgUnix(message, unix.UnixRights(fds...), nil); err != nil {
		if errors.Is(err, unix.EPIPE) || errors.Is(err, unix.ECONNRESET) {
			err = errInterpreterGone
		}
		return nil, errors.Join(fmt.Errorf("asking the warm interpreter: %w", err), f.answer.Close())
	}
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
