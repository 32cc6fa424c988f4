package episodes

import (
	"context"
	"errors"

	"github.com/reprise/reprise/runner"
)

// A guest can also die or hang by itself, and nothing tells that from a policy's bringing it down. So
// what led to an episode's first crash is done once more, and the policy is blamed if it crashes again.
// The policy is never asked anew for this, or a crash would buy it a second attempt: where its steps
// cannot be replayed, the first crash stands.

const crashed = "crashed"

var (
	errCrashed error = runner.BrokenError(crashed)
	// errAgain says that a new sandbox is in the state from before a crash, and the work is to be done again.
	errAgain = errors.New("the sandbox has been replaced after a crash")
)

// doubtCrash returns errAgain in place of the episode's first crash, if it could replace the sandbox. It
// returns any other error as it is.
func (ep *Episode) doubtCrash(ctx context.Context, err error) error {
	if ep.hasCrashed || !errors.Is(err, errCrashed) || classify(err).blame != blamePolicy {
		return err
	}
	ep.hasCrashed = true
	ep.noteRetry(err)
	ep.dropBox()
	replayErr := ep.catchUp(ctx, false)
	switch {
	case replayErr == nil:
		return errAgain
	case ctx.Err() != nil || classify(replayErr).blame == blameRun:
		return replayErr
	}
	ep.closeBox()
	ep.crashStands = true
	ep.lifecycle("crash_stands", replayErr.Error())
	return err
}

// checkCell is for an episode that its graders have not passed. They may have missed the policy's processes, such
// as a server, only because the cell of those has died, which no other request would show.
func (ep *Episode) checkCell(ctx context.Context) error {
	if ep.hasCrashed {
		return nil
	}
	if _, err := ep.hasJobs(ctx); errors.Is(err, errCrashed) {
		return ep.doubtCrash(ctx, err)
	}
	return nil
}
