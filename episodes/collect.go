package episodes

import (
	"context"
	"fmt"

	"github.com/reprise/reprise/runner"
)

// collectFailed is the lifecycle event of a collecting command that did not succeed.
const collectFailed = "collect_failed"

// collect runs the commands by which a task writes its state to files once the policy is done, so that
// those can be its artifacts. They run in a service, or beside the policy with no more rights. As in Harbor,
// one that fails changes no verdict by itself.
func (ep *Episode) collect(ctx context.Context) error {
	for _, hook := range ep.recipe.Collect {
		result, err := ep.runHook(ctx, hook)
		if err != nil && !isRefusal(err) {
			return sandboxFault("collecting artifacts", err)
		}
		if failure := scriptFailure(result, err); failure != nil {
			ep.lifecycle(collectFailed, fmt.Sprintf("%q: %v", hook.Command, failure))
		}
	}
	return nil
}

// maxScriptOutput is how much is kept of the output of a task's own script, for the message if it fails.
const maxScriptOutput = 2000

// scriptFailure says how one of the task's own scripts failed, or returns nil.
func scriptFailure(result runner.Result, err error) error {
	switch {
	case err != nil:
		return err
	case result.TimedOut:
		return fmt.Errorf("it timed out: %s", result.Stdout.Text())
	case result.ExitCode != 0:
		return fmt.Errorf("it exited with code %d: %s", result.ExitCode, result.Stdout.Text())
	}
	return nil
}
