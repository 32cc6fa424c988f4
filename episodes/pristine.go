package episodes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner"
)

// withPristine lends a grader a new sandbox at the task's start.
func (ep *Episode) withPristine(ctx context.Context, use func(*runner.Sandbox) error) error {
	sandbox, err := ep.restore(ctx, ep.snapshot)
	if err != nil {
		return err
	}
	defer func() { ep.noteCleanup(sandbox.Close()) }()
	return use(sandbox)
}

// withWork lends the main grader the policy's sandbox beside a pristine one, and then closes both. If the
// work cannot be read from a sandbox that is still sound, that is the policy's doing.
func (ep *Episode) withWork(ctx context.Context, use func(work, pristine *runner.Sandbox) error) error {
	if err := ep.openBox(ctx); err != nil {
		return err
	}
	defer ep.closeBox()
	return ep.withPristine(ctx, func(pristine *runner.Sandbox) error {
		err := use(ep.box.Sandbox, pristine)
		if isRefusal(err) {
			return policyFault("patch_failed", fmt.Errorf("no patch can be made of the policy's work: %w", err))
		}
		return err
	})
}

// checkControls fails, before any reply is bought, if a grader's Control finds that it cannot grade the task here.
func (ep *Episode) checkControls(ctx context.Context) error {
	for _, grader := range ep.recipe.Graders {
		if grader.Control == nil {
			continue
		}
		err := grader.Control(ctx, ep.attempt(grader, grader.Rules))
		var hosts []string
		for _, d := range ep.denials() {
			if d.Phase == "verifier" && !slices.Contains(hosts, d.Host) {
				hosts = append(hosts, d.Host)
			}
		}
		if err != nil && len(hosts) > 0 {
			return fmt.Errorf("%w\n(the tests were denied %s: see --allow-verifier)", err, strings.Join(hosts, ", "))
		} else if err != nil {
			return err
		}
	}
	return nil
}
