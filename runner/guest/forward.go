package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// cellVariable holds a new cell's cellConfig. On its command line, a task's "pkill -f" could match it.
const cellVariable = "CELL"

// cellConfig is what a new cell needs to confine itself. Its socket is followed by CgroupFDs
// descriptors, through which it joins the cgroup.
type cellConfig struct {
	Boot      wire.Boot
	Cell      wire.Cell
	CgroupFDs int
}

// openCell starts the named cell, unless it is running already.
func (g *guest) openCell(name string, cell wire.Cell) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cells[name] != nil {
		return nil
	}
	cgroupFDs, err := g.cgroup.openForJoining()
	if err != nil {
		return err
	}
	defer closeFDs(cgroupFDs...)
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	conn := pollable(ends[0])
	config := cellConfig{Boot: g.boot, Cell: cell, CgroupFDs: len(cgroupFDs)}
	config.Boot.Warm, config.Boot.Env = "", nil
	var pid int
	err = g.inside(func() (err error) {
		pid, err = g.startCell(config, ends[1], cgroupFDs)
		return err
	})
	closeFDs(ends[1])
	var ready wire.Response
	if err == nil {
		err = wire.Receive(conn, &ready, 1<<16)
	}
	if ready.Error != "" {
		err = errors.New(ready.Error)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("opening the %s cell: %w", name, err), conn.Close())
	}
	g.watch.spare(pid)
	if cell.Verifier {
		g.verifier = name
	}
	g.cells[name], err = wire.Client(conn)
	return err
}

func (g *guest) startCell(config cellConfig, socket int, cgroupFDs []int) (int, error) {
	null, err := unix.Open("/dev/null", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, os.NewSyscallError("open /dev/null", err)
	}
	defer closeFDs(null)
	attr := &syscall.ProcAttr{
		Env:   append([]string{cellVariable + "=" + encode(config)}, selfEnv...),
		Files: descriptors(append([]int{null, null, null, socket}, cgroupFDs...)...),
		Sys:   &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, Setsid: true},
	}
	if config.Cell.Nested {
		attr.Sys.Cloneflags |= unix.CLONE_NEWPID
	}
	pid, _, err := g.children.start(self, roleArgs(roleConfine, nil), attr)
	return pid, err
}

// forward passes a request to its cell, and the answer back. A cell that fails to answer was
// brought down by the processes that it ran.
func (g *guest) forward(stream *stream, request wire.Request) {
	g.mu.Lock()
	cell, verifier := g.cells[request.Cell], g.verifier
	g.mu.Unlock()
	if cell == nil {
		reply(stream, wire.Response{}, fmt.Errorf("no cell %q is open", request.Cell))
		return
	}
	if request.Exec != nil && request.Cell == verifier {
		request.Exec.Trace.Written = g.written()
		request.Exec.Trace.StopsOnEntry = g.boot.Kernel == wire.KernelGVisor
	}
	if request.Stoppable() || request.Start != nil {
		request.Serial = int(g.commands.Add(1))
	}
	done := g.watch.begin()
	inner, response, err := ask(cell, request, stream)
	if err != nil {
		response = wire.Response{Broken: wire.Crashed}
	}
	done(&response)
	reply(stream, response, nil)
	if err == nil && request.Get != nil {
		_, _ = io.Copy(stream, inner) // The host sees a failure as a cut stream.
	}
}

// ask sends a cell the request and whatever follows it, and returns the stream after the response.
func ask(cell *yamux.Session, request wire.Request, outer *stream) (inner net.Conn, response wire.Response, err error) {
	if inner = outer.inner[request.Cell]; inner == nil {
		if inner, err = cell.Open(); err != nil {
			return nil, response, err
		}
		outer.inner[request.Cell] = inner
	}
	if err := wire.Send(inner, request); err != nil {
		return nil, response, err
	}
	if request.Put != nil {
		go func() {
			_, _ = io.Copy(inner, outer.Conn)
			_ = inner.Close()
		}()
	} else if request.Stoppable() {
		outer.onHangup(func() { _ = inner.Close() })
	}
	err = wire.Receive(inner, &response, wire.MaxMessage)
	return inner, response, err
}
