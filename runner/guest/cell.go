package guest

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"

	"github.com/reprise/reprise/runner/internal/trace"
	"github.com/reprise/reprise/runner/internal/wire"
)

// cell is a confined copy of the guest, which runs commands and moves files with no more privilege than
// the task has. It is the parent of every command that it runs, and in a nested cell adopts their orphans.
type cell struct {
	children reaper
	shell    shell
	// starting is held from marking this process until the child that inherits the mark exists.
	starting sync.Mutex
	// controlled maps a serial number to the *process that a Start made.
	controlled sync.Map
	// residents maps a name to the *resident that a Call started.
	residents sync.Map
	daemon    atomic.Pointer[daemon]
	agent     atomic.Pointer[agent]
	// A verifier's cell traces its commands, and holds tracing while it does.
	isVerifier bool
	tracing    sync.Mutex
	authors    trace.Authors
	// sharesSession gives a command only a process group of its own. That of a new session counts as orphaned,
	// and gVisor hangs such a group up whenever one member exits while another is stopped.
	sharesSession bool
}

// cellKind holds the flags that a cell starts with.
type cellKind int

const (
	forVerifier cellKind = 1 << iota
	onGVisor
)

func kindOf(boot wire.Boot, cell wire.Cell) (kind cellKind) {
	if cell.Verifier {
		kind |= forVerifier
	}
	if boot.Kernel == wire.KernelGVisor {
		kind |= onGVisor
	}
	return kind
}

func runCell(kind cellKind) error {
	c := &cell{isVerifier: kind&forVerifier != 0, sharesSession: kind&onGVisor != 0}
	conn := pollable(wire.SocketFD)
	if c.isVerifier { // This takes two threads less than Notify, and planTracee undoes it.
		signal.Ignore(endingSignals...)
		ignoreStops()
	} else { // Not every kernel keeps signals from a PID 1 that has no handlers for them.
		signal.Notify(make(chan os.Signal, 1), endingSignals...)
	}
	err := untraceable()
	reply(&stream{Conn: conn, inCell: true}, wire.Response{}, err)
	if err != nil {
		return err
	}
	return (&cellLink{File: conn}).serve(c.handle)
}

func (c *cell) handle(stream *stream, request wire.Request) {
	switch {
	case request.Exec != nil && c.isVerifier:
		response, err := c.execTraced(request.Exec, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Exec != nil:
		response, err := c.exec(request.Exec, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Shell != nil:
		response, err := c.shell.run(c, request.Shell, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Start != nil && request.Start.Daemon != nil:
		reply(stream, wire.Response{}, c.startDaemon(request.Start, request.Serial))
	case request.Activity != nil:
		activity, err := c.activity()
		reply(stream, wire.Response{Activity: activity}, err)
	case request.Start != nil:
		reply(stream, wire.Response{Serial: request.Serial}, c.startControlled(request.Start, request.Serial))
	case request.Control != nil:
		response, err := c.control(request.Control)
		reply(stream, response, err)
	case request.Call != nil:
		response, err := c.call(request.Call, request.Serial, stream.hangup())
		reply(stream, response, err)
	case request.Agent != nil:
		response, err := c.handleAgent(stream, request)
		reply(stream, response, err)
	case request.Put != nil:
		body := wire.Chunks(stream)
		err := unpack(body, request.Put)
		_, cut := io.Copy(io.Discard, body)
		reply(stream, wire.Response{}, errors.Join(err, cut))
	case request.Get != nil && request.Get.Collect != nil:
		collectInCell(stream, request.Get)
	case request.Get != nil:
		_, err := os.Lstat(request.Get.Path)
		if reply(stream, wire.Response{}, err); err == nil {
			stream.sendChunks(func(w io.Writer) error { return pack(w, request.Get.Path) })
		}
	case request.Volatile != nil:
		reply(stream, wire.Response{Volatile: c.volatile(request.Volatile.Jobs)}, nil)
	default:
		reply(stream, wire.Response{}, errors.New("unknown request; are reprise and reprise-guest of the same release?"))
	}
}
