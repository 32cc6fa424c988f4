package runner

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/runner/internal/wire"
)

// The folders of a sandbox whose Environment has an Agent. AgentFiles is read-only. AgentHome is the
// policy's cell's own, and is in memory.
const (
	AgentFiles = wire.AgentFiles
	AgentHome  = wire.AgentHome
)

// ModelURL is where an agent finds its model.
var ModelURL = "http://127.0.0.1:" + strconv.Itoa(wire.ModelPort)

const (
	// maxAgentOutput is how much of an agent's own output is kept.
	maxAgentOutput = 1 << 20
	// usualCall is room for most calls, which spares copying them as they arrive.
	usualCall = 128 << 10
)

// Agent is the host's handle on a cell's installed agent, and on the calls that it makes to its model. The guest holds
// all the state, so the handle of a sandbox that was restored with its memory finds the same agent, and
// the calls that were unanswered. It is safe for concurrent use. A Checkpoint waits for Wait and NextCall, so end those first.
type Agent struct{ cell *Cell }

// Agent returns the cell's agent, which need not have started.
func (c *Cell) Agent() Agent { return Agent{c} }

// Call is an HTTP request that has come to ModelURL. Each has a higher Number than the one before.
type Call struct {
	Number         int
	Method, Target string
	Body           []byte
}

// Start opens ModelURL and starts the program, with no time limit. One that is missing ends with exit code 127.
// It gets the folder and the exported variables that the cell's shell begins with, given env, and the command's own Env over those.
func (a Agent) Start(ctx context.Context, env []string, command Command) error {
	if !a.cell.hasShell.Load() {
		if err := a.cell.beginShell(ctx, *a.cell.resolve(Command{Env: env})); err != nil {
			return err
		}
	}
	if _, err := a.model(ctx, wire.ModelOpen, 0, exchange{}); err != nil {
		return err
	}
	start := &wire.Agent{Env: command.Env}
	command.Env, command.MaxOutput = slices.Concat(env, command.Env), maxAgentOutput
	start.Start = a.cell.resolve(command)
	_, err := a.cell.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: a.cell.name, Agent: start}})
	return err
}

// Wait returns once the agent's first process has ended. The end of the context leaves it running.
func (a Agent) Wait(ctx context.Context) (Result, error) {
	return a.cell.sandbox.run(ctx, noLimit, wire.Request{Cell: a.cell.name, Agent: &wire.Agent{}})
}

// Stop kills the agent's first process if it still runs, closes ModelURL, and returns as Wait does. With commands it
// also kills the processes below that one. Servers that the agent's commands have left behind live on.
func (a Agent) Stop(ctx context.Context, commands bool) (Result, error) {
	result, err := a.cell.sandbox.run(ctx, requestTimeout, wire.Request{Cell: a.cell.name, Agent: &wire.Agent{Kill: true, Commands: commands}})
	if err == nil {
		_, err = a.model(ctx, wire.ModelClose, 0, exchange{})
	}
	return result, err
}

// NextCall waits for the first unanswered call whose Number is above after.
func (a Agent) NextCall(ctx context.Context, after int) (Call, error) {
	var body bytes.Buffer
	body.Grow(usualCall)
	got, err := a.model(ctx, wire.ModelNext, after, exchange{limit: noLimit, download: &limitedWriter{&body, wire.MaxCalls, BrokenError(wire.Crashed)}})
	method, rest, _ := strings.Cut(string(got.Data), " ")
	target, _, _ := strings.Cut(rest, " ")
	return Call{Number: got.Serial, Method: method, Target: target, Body: body.Bytes()}, err
}

// Answer gives a call its response, and reports whether the caller was still waiting for it.
func (a Agent) Answer(ctx context.Context, call, status int, contentType string, body []byte) (bool, error) {
	head := fmt.Sprintf("HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n",
		status, http.StatusText(status), contentType, len(body))
	got, err := a.model(ctx, wire.ModelAnswer, call, exchange{upload: io.MultiReader(strings.NewReader(head), bytes.NewReader(body))})
	return got.Done, err
}

// IsForeign reports whether an unanswered call may be that of a command which the agent ran: it is not from
// the process that made the first call.
func (a Agent) IsForeign(ctx context.Context, call int) (bool, error) {
	got, err := a.model(ctx, wire.ModelForeign, call, exchange{})
	return got.Done, err
}

func (a Agent) model(ctx context.Context, op wire.ModelOp, call int, x exchange) (answer, error) {
	x.request.Model = &wire.Model{Op: op, Call: call}
	return a.cell.sandbox.exchange(ctx, x)
}
