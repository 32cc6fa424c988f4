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

// errAgain says that a new sandbox is in the state from before a crash, and the work is to be done again.
var errAgain = errors.New("the sandbox has been replaced after a crash")

// doubtCrash returns errAgain in place of the episode's first crash, if it could replace the sandbox. It
// returns any other error as it is.
func (ep *Episode) doubtCrash(ctx context.Context, err error) error {
	if !errors.Is(err, runner.BrokenError(crashed)) || classify(err).blame != blamePolicy || !ep.firstCrash(err) {
		return err
	}
	ep.dropBox()
	replayErr := ep.catchUp(ctx, false)
	switch {
	case replayErr == nil:
		return errAgain
	case ctx.Err() != nil || classify(replayErr).blame == blameRun:
		return replayErr
	}
	ep.closeBox()
	ep.lifecycle("crash_stands", replayErr.Error())
	return err
}

// firstCrash reports whether the episode has had no crash before this one, and if so counts a retry.
func (ep *Episode) firstCrash(err error) bool {
	if ep.hasCrashed {
		return false
	}
	ep.hasCrashed = true
	ep.noteRetry(err)
	return true
}
