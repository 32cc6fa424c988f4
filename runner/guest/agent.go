package guest

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// agent is PID 1 of a sandbox. All its state outlives a session, and so a snapshot.
type agent struct {
	boot   wire.Boot
	layers []layer
	cgroup cgroup
	// warm forks judges, and candidates forks all else. Mostly they are one.
	warm, candidates *interpreter
	children         *reaper
	watch            *watchdog
	session          atomic.Pointer[yamux.Session]
	// commands counts the commands that have gone to cells, and so gives each its serial number.
	commands atomic.Int64

	// These are for a series. errands go to the thread that is inside the sandbox, until over closes.
	errands chan func()
	over    chan struct{}
	// requests counts the streams that are being served, and spoiled says that a process may yet appear.
	requests atomic.Int32
	spoiled  atomic.Bool

	mu        sync.Mutex
	cells     map[string]*yamux.Session
	listeners map[int]*net.TCPListener
	mark      map[string]stamp
}

func newAgent(boot wire.Boot, children *reaper) *agent {
	return &agent{boot: boot, children: children, cells: map[string]*yamux.Session{}, listeners: map[int]*net.TCPListener{}}
}

func runAgent(boot wire.Boot) error {
	if boot.Link == wire.LinkSocket {
		return runSeries(boot)
	}
	runtime.UnlockOSThread()
	a := newAgent(boot, new(reaper))
	if err := a.start(); err != nil {
		return err
	}
	return a.serveLink()
}

func (a *agent) start() (err error) {
	if err := shield(); err != nil {
		return err
	}
	if a.boot.Kernel == wire.KernelOwn {
		if err := startKernel(a.boot); err != nil {
			return err
		}
	}
	if a.cgroup, err = openCgroup(a.boot); err != nil {
		return err
	}
	if a.boot.Warm != "" {
		if a.warm, _, err = startInterpreter(warmConfig{Boot: a.boot}, a.children); err != nil {
			return err
		}
	}
	if err := a.makeRoot(); err != nil {
		return err
	}
	if a.boot.Kernel != wire.KernelGVisor {
		if err := raiseLoopback(); err != nil {
			return err
		}
	}
	if a.warm == nil {
		return nil
	}
	// gVisor lets root open any descriptor that it can see in /proc. So there a candidate comes from
	// a second interpreter, in a process namespace that hides the agent and the judge.
	if a.candidates = a.warm; a.boot.Kernel == wire.KernelGVisor {
		if a.candidates, _, err = startInterpreter(warmConfig{Boot: a.boot, Nested: true}, a.children); err != nil {
			return err
		}
	}
	a.watch.spare(a.warm.pid)
	a.watch.spare(a.candidates.pid)
	return nil
}

func (a *agent) makeRoot() (err error) {
	if a.layers, err = enterRoot(a.boot, false); err == nil {
		a.watch = newWatchdog(a.boot, a.cgroup, a.layers)
	}
	return err
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFDs(fd)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return os.NewSyscallError("raising loopback", unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request))
}

func (a *agent) handle(stream *stream, request wire.Request) {
	switch {
	case request.Hello != nil:
		reply(stream, wire.Response{}, a.hello(request.Hello))
	case request.Python != nil:
		done := a.watch.begin()
		response, err := a.python(request.Python, stream.hangup())
		done(&response)
		if err != nil {
			a.spoiled.Store(true)
		}
		reply(stream, response, err)
	case request.Open != nil:
		var response wire.Response
		done := a.watch.begin()
		err := a.openCell(request.Cell, *request.Open)
		done(&response)
		reply(stream, response, err)
	case request.Layer != nil:
		reply(stream, wire.Response{}, nil)
		_ = wire.SendChunks(stream, a.packLayer) // The host sees a failure as a cut stream.
	case request.Changes != nil:
		reply(stream, a.changes(request.Changes.Max), nil)
	case request.Listen != nil:
		reply(stream, wire.Response{}, a.listen(*request.Listen))
	case request.Dial != nil:
		a.dial(stream, *request.Dial)
	default:
		a.forward(stream, request)
	}
}

func (a *agent) hello(hello *wire.Hello) error {
	if hello.Version != wire.Version {
		return fmt.Errorf("reprise speaks protocol %d and reprise-guest speaks %d: install them together",
			hello.Version, wire.Version)
	}
	if a.boot.Kernel == wire.KernelOwn {
		return refreshKernel(hello)
	}
	return nil
}

func closeFDs(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
