package guest

import (
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// guest is PID 1 of one sandbox. It makes the root, opens cells, and serves each of the host's streams
// in a goroutine of its own. It answers requests about the whole sandbox itself, and forwards those that
// name a cell. All its state outlives a session, and so a snapshot. Nothing is torn down one by one
// unless the guest is part of a series: otherwise the sandbox ends with the machine.
type guest struct {
	boot   wire.Boot
	layers []layer
	cgroup cgroup
	// warm forks a program's tests, and candidates forks all else. They are the same except on gVisor.
	warm, candidates *interpreter
	children         *reaper
	watch            *watchdog
	session          atomic.Pointer[yamux.Session]
	// commands counts the commands that have gone to cells, and so gives each its serial number.
	commands  atomic.Int64
	model     modelPort
	sentLayer atomic.Pointer[sentLayer]

	// These are for a series. mainThread takes calls to the thread that is inside the sandbox, until ended closes.
	mainThread chan func()
	ended      chan struct{}
	// requests counts the streams that are being served, and dirty says that a process may yet appear.
	requests atomic.Int32
	dirty    atomic.Bool
	// layersAreKept says that an unusedRoot closes them.
	layersAreKept bool
	// gvisor is nil on any other kernel.
	gvisor *gvisorSandbox

	mu    sync.Mutex
	cells map[string]*cellLink
	// verifier is the name of the cell that is one.
	verifier  string
	listeners map[int]net.Listener
	mark      map[string]stamp
	// members is nil unless the sandbox has been arranged for services.
	members map[string]member
}

func newGuest(boot wire.Boot, children *reaper) *guest {
	return &guest{boot: boot, children: children, cells: map[string]*cellLink{}, listeners: map[int]net.Listener{}}
}

func runGuest(boot wire.Boot) error {
	switch boot.Link {
	case wire.LinkSocket:
		return runSeries(boot)
	case wire.LinkStdio:
		return runGVisorSeries(boot)
	case wire.LinkVsock:
		runtime.UnlockOSThread()
		g := newGuest(boot, new(reaper))
		if err := g.start(); err != nil {
			return err
		}
		return g.serveVsock()
	}
	return fmt.Errorf("unknown link %q", boot.Link)
}

func (g *guest) start() (err error) {
	if err := protectInit(); err != nil {
		return err
	}
	if g.boot.Kernel == wire.KernelOwn {
		if err := startKernel(g.boot); err != nil {
			return err
		}
	}
	if g.cgroup, err = openCgroup(g.boot); err != nil {
		return err
	}
	if g.boot.Warm != "" {
		if g.warm, _, err = startInterpreter(warmConfig{Boot: g.boot}, g.children); err != nil {
			return err
		}
	}
	if err := g.makeRoot(); err != nil {
		return err
	}
	if g.candidates = g.warm; g.warm != nil {
		g.watch.spare(g.warm.pid)
	}
	return nil
}

func (g *guest) makeRoot() (err error) {
	if g.layers, err = enterRoot(g.boot, false); err == nil {
		g.watch = newWatchdog(g.boot, g.cgroup, g.layers)
	}
	return err
}

func (g *guest) handle(stream *stream, request wire.Request) {
	switch {
	case request.Hello != nil:
		reply(stream, wire.Response{}, g.hello(request.Hello))
	case request.Clear != nil && g.gvisor != nil:
		g.finish()
	case request.Python != nil:
		done := g.watch.begin()
		response, err := g.python(request.Python, stream.hangup())
		done(&response)
		if err != nil {
			g.dirty.Store(true)
		}
		reply(stream, response, err)
	case request.Open != nil:
		var response wire.Response
		done := g.watch.begin()
		err := g.openCell(request.Cell, *request.Open)
		done(&response)
		reply(stream, response, err)
	case request.Layer != nil:
		reply(stream, wire.Response{}, nil)
		_ = wire.SendChunks(stream, func(w io.Writer) error { return g.sendLayer(w, request.Layer) }) // The host sees a failure as a cut stream.
	case request.Changes != nil:
		reply(stream, g.changes(request.Changes.Max), nil)
	case request.Get != nil && request.Get.Collect != nil && request.Cell == "":
		g.collect(stream, request.Get)
	case request.Listen != nil:
		reply(stream, wire.Response{}, g.listen(*request.Listen))
	case request.Model != nil:
		g.handleModel(stream, request.Model)
	case request.Arrange != nil:
		reply(stream, wire.Response{}, g.arrange(request.Arrange))
	case request.Dial != nil:
		g.dial(stream, *request.Dial)
	default:
		g.forward(stream, request)
	}
}

func (g *guest) hello(hello *wire.Hello) error {
	if hello.Version != wire.Version {
		return fmt.Errorf("reprise speaks protocol %d and reprise-guest speaks %d: install them together",
			hello.Version, wire.Version)
	}
	if hello.Calm {
		g.calm()
		return nil
	}
	if g.boot.Kernel == wire.KernelOwn {
		return refreshKernel(hello)
	}
	if g.gvisor != nil { // A restore makes its network anew.
		g.gvisor.proof.Store(&hello.Entropy)
		return setUpNetwork(g.boot)
	}
	return nil
}

func closeFDs(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
