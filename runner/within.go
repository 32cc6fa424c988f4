package runner

import (
	"context"
	"time"
)

// Within runs work that waits for the sandbox's processes, under a limit that is counted as a command's is.
// At the limit it ends the work's context. The Result has only Charged and TimedOut.
func (s *Sandbox) Within(ctx context.Context, limit time.Duration, work func(context.Context)) (result Result) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watch := startStopwatch(s.machine, limit, cancel, func() {})
	work(ctx)
	result.Charged, result.TimedOut = watch.stop()
	return result
}

// NewOutput returns what a command would have kept of a text.
func NewOutput(text string) Output {
	if len(text) <= defaultMaxOutput {
		return Output{Bytes: int64(len(text)), head: []byte(text)}
	}
	return Output{Bytes: int64(len(text)), head: []byte(text[:defaultMaxOutput/2]), tail: []byte(text[len(text)-defaultMaxOutput/2:])}
}
