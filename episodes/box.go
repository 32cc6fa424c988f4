package episodes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// maxFileChanges bounds the file_change events of one episode.
const maxFileChanges = 1000

// box is the sandbox in which a policy acts.
type box struct {
	*runner.Sandbox
	policy *runner.Cell
	// granted holds the host's variables that the task may name, and env the policy's variables.
	granted map[string]string
	env     []string
	// locked holds the digests of the locked paths before the policy's first action.
	locked map[string]string
}

// restore starts a sandbox, which the caller closes.
func (ep *episode) restore(ctx context.Context, snapshot *runner.Snapshot) (*runner.Sandbox, error) {
	began := time.Now()
	sandbox, err := snapshot.Restore(ctx)
	if err != nil {
		return nil, startFault(err)
	}
	if ep.row.RestoreMS == 0 {
		since(&ep.row.RestoreMS, began)
	}
	ep.lifecycle("restore", snapshot.ID)
	return sandbox, nil
}

// startFault is for a sandbox in which no policy has acted: whatever went wrong is the harness's.
func startFault(err error) error {
	return lostSandbox{fmt.Errorf("restoring the sandbox: %v", err)}
}

// release closes a sandbox. A failure to clean up is noted, and does not change the verdict.
func (ep *episode) release(sandbox *runner.Sandbox) {
	if err := sandbox.Close(); err != nil {
		ep.lifecycle("cleanup_failed", err.Error())
	}
}

// openBox gets the policy's sandbox ready, unless it is.
func (ep *episode) openBox(ctx context.Context) error {
	if ep.box != nil {
		return nil
	}
	defer ep.engine.pace.enter(ctx, sandboxHold)()
	sandbox, err := ep.restore(ctx, ep.snapshot)
	if err != nil {
		return err
	}
	ep.box = &box{Sandbox: sandbox}
	if err := ep.furnish(ctx, ep.box); err != nil {
		return startFault(err)
	}
	return nil
}

// connect gives a box its policy's cell, variables and way out.
func (ep *episode) connect(ctx context.Context, b *box) error {
	agent := ep.job.Task.Interactive
	network, granted, err := ep.network("agent", ep.job.Settings.Allow)
	if err != nil {
		return err
	}
	b.granted, b.env = granted, expand(granted, agent.Build.Env, agent.Act.Env)
	if b.policy, err = b.Policy(ctx); err != nil {
		return err
	}
	return b.policy.Connect(ctx, network)
}

// furnish readies a box that is at the start.
func (ep *episode) furnish(ctx context.Context, b *box) (err error) {
	if err := ep.connect(ctx, b); err != nil {
		return err
	}
	if err := b.policy.Put(ctx, "/logs", taskfiles.Folders("agent", "artifacts")); err != nil { // As Harbor has them.
		return err
	}
	if b.locked, err = b.LockedDigests(ctx); err != nil {
		return err
	}
	_, _, err = b.Changes(ctx, 0)
	return err
}

func (ep *episode) closeBox() {
	if ep.box != nil {
		ep.release(ep.box.Sandbox)
		ep.box = nil
	}
}

// inspect records what the policy did to the files, and whether it changed a locked one.
func (ep *episode) inspect(ctx context.Context) error {
	changes, more, err := ep.box.Changes(ctx, maxFileChanges)
	if refused(err) {
		ep.lifecycle("changes_unknown", err.Error())
	} else if err != nil {
		return sandboxFault("listing changed files", err)
	}
	for _, change := range changes {
		ep.event(Event{Source: "agent", Kind: "file_change", Target: change.Path, Detail: change.Kind})
	}
	if more > 0 {
		ep.event(Event{Source: "agent", Kind: "file_change", Detail: fmt.Sprintf("%d more paths changed", more)})
	}
	digests, err := ep.box.LockedDigests(ctx)
	var violation error
	if refused(err) { // They could be read at the start.
		ep.event(Event{Source: "agent", Kind: "violation", Detail: "a locked path cannot be read: " + err.Error()})
		violation = forfeited{"violation", fmt.Errorf("a locked path cannot be read: %w", err)}
	} else if err != nil {
		return sandboxFault("checking locked files", err)
	}
	for _, path := range slices.Sorted(maps.Keys(digests)) {
		if before, after := ep.box.locked[path], digests[path]; before != after {
			ep.event(Event{Source: "agent", Kind: "violation", Target: path, Detail: "SHA-256 was " + before + ", is " + after})
			violation = forfeited{"violation", fmt.Errorf("the locked path %s was changed", path)}
		}
	}
	if ep.job.Settings.FailOnViolation {
		return violation
	}
	return nil
}
