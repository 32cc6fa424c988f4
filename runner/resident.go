package runner

import (
	"context"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// ImageDir is where the UserCode cell has the image as it was before anything ran.
const ImageDir = wire.ImageDir

// Question is a line for a resident: a process of a cell's that reads lines from descriptor 3, and answers each there
// with one. It lasts as long as its sandbox, and a checkpoint with memory has it under the same name.
type Question struct {
	Name string
	// Start, if set, starts the resident where the cell has none of that Name. Its Timeout plays no part.
	Start *Command
	Line  []byte
	// At the Timeout the resident gets SIGINT, and is killed if it still does not answer.
	Timeout time.Duration
}

// Answer is what came of a Question. Stdout has what the resident has printed since the call before.
type Answer struct {
	Result
	// Line is empty if the resident has ended, or could not be started. ExitCode then says how.
	Line []byte
}

// Ask waits for a resident's answer. The error is fs.ErrNotExist if there is none, and none is to be started.
func (c *Cell) Ask(ctx context.Context, call Question) (Answer, error) {
	request := wire.Call{Name: call.Name, Line: call.Line, MaxOutput: defaultMaxOutput}
	if call.Start != nil {
		request.Start = c.resolve(*call.Start)
	}
	a, err := c.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: c.name, Call: &request}, limit: call.Timeout})
	return Answer{a.result(), a.Data}, c.sandbox.orHostDiskFull(ctx, err)
}
