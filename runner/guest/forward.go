package guest

import (
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/hashicorp/yamux"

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
