package guest

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// agent is a cell's installed agent. Its outcome stays, so that every clone of a snapshot can ask for it.
type agent struct {
	pid int
	// outcome is set before ended closes.
	ended   chan struct{}
	outcome wire.Response
}

func (c *cell) handleAgent(stream *stream, request wire.Request) (wire.Response, error) {
	if command := request.Agent.Start; command != nil {
		command.Argv = c.shell.withExports(command, request.Agent.Env)
		return wire.Response{}, c.startAgent(command, request.Serial)
	}
	a := c.agent.Load()
	if a == nil {
		return wire.Response{}, errors.New("no agent has been started")
	}
	if request.Agent.Kill {
		a.kill(request.Agent.Commands)
	}
	select {
	case <-a.ended:
		return a.outcome, nil
	case <-stream.hangup():
		return wire.Response{}, nil
	}
}

// kill does nothing to an agent that has ended, or is nil.
func (a *agent) kill(commands bool) {
	if a == nil {
		return
	}
	select {
	case <-a.ended:
	default:
		signalAll(unix.SIGKILL, nil, func(table processTable, pid int) bool {
			for depth := 0; commands && pid != a.pid && depth < len(table); depth++ {
				pid = table[pid].parent
			}
			return pid == a.pid
		})
	}
}

// startAgent gives a program that cannot be run the outcome that a shell would.
func (c *cell) startAgent(command *wire.Command, serial int) error {
	streams, err := openStreams(command.Stdin, command.MaxOutput, false)
	if err != nil {
		return err
	}
	p, err := c.start(command, serial, streams.fds[:])
	streams.release()
	a := &agent{ended: make(chan struct{})}
	end := func(outcome wire.Response) {
		a.outcome, a.outcome.Done = outcome, true
		close(a.ended)
	}
	if err == nil {
		a.pid = p.pid
		go func() { end(streams.response(exitCode(<-p.exited))) }()
	} else if outcome, err := asResponse(err); err != nil {
		return err
	} else {
		end(outcome)
	}
	c.agent.Swap(a).kill(false)
	return nil
}
