package guest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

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
	if request.Exec != nil && request.Cell == wire.BuildCell && g.boot.Kernel == wire.KernelGVisor &&
		strings.Contains(strings.Join(request.Exec.Argv, " "), "setcap") { // Tracing would slow other steps for nothing.
		request.Exec.Trace = wire.Trace{Setcap: true, StopsOnEntry: true}
	}
	if request.Stoppable() || request.Start != nil {
		request.Serial = int(g.commands.Add(1))
	}
	done := g.watch.begin()
	inner, response, err := ask(cell, request, stream)
	if errors.Is(err, unix.ETOOMANYREFS) { // The kernel counts these by user, so another sandbox may be the cause.
		response = wire.Response{Error: "reaching a cell: the host has too many descriptors in flight"}
	} else if err != nil {
		response = wire.Response{Broken: wire.Crashed}
	}
	done(&response)
	reply(stream, response, nil)
	if request.Get != nil && response.Error == "" && response.Broken == "" {
		stream.sendChunks(func(w io.Writer) error { return copyAll(w, wire.Chunks(inner)) })
	}
}

// ask sends a cell the request and whatever follows it, and returns the stream after the response.
func ask(cell *cellLink, request wire.Request, outer *stream) (inner *cellConn, response wire.Response, err error) {
	if inner = outer.inner[request.Cell]; inner == nil {
		if inner, err = cell.open(); err != nil {
			return nil, response, err
		}
		outer.inner[request.Cell] = inner
	}
	if err := wire.SendCompact(inner, request); err != nil {
		return nil, response, err
	}
	if request.Put != nil {
		go func() {
			if wire.SendChunks(inner, func(w io.Writer) error { return copyAll(w, wire.Chunks(outer.Conn)) }) != nil {
				inner.hangUp()
			}
		}()
	} else if request.Stoppable() {
		outer.onHangup(inner.hangUp)
	}
	err = wire.ReceiveCompact(inner, &response, wire.MaxMessage)
	return inner, response, err
}
