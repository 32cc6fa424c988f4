package episodes

import (
	"context"
	"sync"

	"github.com/reprise/reprise/runner"
)

// agentWatch waits for an agent's calls and for its end, in goroutines that touch nothing of the episode's. It can be
// stopped and started again, as a checkpoint needs, and then goes on after the last call that was taken from it.
type agentWatch struct {
	agent runner.Agent
	calls chan runner.Call
	// ended gets the agent's outcome, or the sandbox's error.
	ended chan agentEnd

	// after belongs to the goroutine while that runs.
	after   int
	cancel  context.CancelFunc
	running sync.WaitGroup
}

type agentEnd struct {
	runner.Result
	err error
}

// watchAgent returns a watch that has started, and that the caller stops.
func watchAgent(ctx context.Context, agent runner.Agent) *agentWatch {
	w := &agentWatch{agent: agent, calls: make(chan runner.Call), ended: make(chan agentEnd)}
	w.start(ctx)
	return w
}

func (w *agentWatch) start(ctx context.Context) {
	ctx, w.cancel = context.WithCancel(ctx)
	report := func(result runner.Result, err error) {
		if ctx.Err() != nil {
			return
		}
		select {
		case w.ended <- agentEnd{result, err}:
		case <-ctx.Done():
		}
	}
	w.running.Go(func() { report(w.agent.Wait(ctx)) })
	w.running.Go(func() {
		for ctx.Err() == nil {
			call, err := w.agent.NextCall(ctx, w.after)
			if err != nil {
				report(runner.Result{}, err)
				return
			}
			select {
			case w.calls <- call:
				w.after = call.Number
			case <-ctx.Done():
			}
		}
	})
}

// stop may be called more than once.
func (w *agentWatch) stop() {
	w.cancel()
	w.running.Wait()
}
