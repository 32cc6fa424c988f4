package episodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// maxFileChanges bounds the file_change events of one episode.
const maxFileChanges = 1000

// Box is the sandbox in which a policy acts. Its episode opens and closes it. Where the recipe
// asks for one, it also has the policy's cell, with its way out through the proxy.
type Box struct {
	*runner.Sandbox
	recipe *Recipe
	policy *runner.Cell
	// granted holds the host's environment variables that the task may name.
	granted map[string]string
	// locked holds the digests of the locked paths before the policy's first action.
	locked map[string]string
}

// env returns the environment variables of the policy's shell.
func (b *Box) env() []string { return datasets.Expand(b.granted, b.recipe.Build.Env, b.recipe.Act.Env) }

// openBox gets the policy's sandbox ready at the task's start, unless it has one or needs none.
func (ep *Episode) openBox(ctx context.Context) error {
	if ep.box != nil || !ep.recipe.HasTools() {
		return nil
	}
	if err := ep.restoreBox(ctx, ep.snapshot, nil); err != nil || ep.box.policy == nil {
		return err
	}
	err := ep.box.policy.Put(ctx, "/logs", taskfiles.Folders("agent", "artifacts")) // As Harbor has them.
	if err == nil {
		ep.box.locked, err = ep.box.LockedDigests(ctx)
	}
	if err == nil {
		_, _, err = ep.box.Changes(ctx, 0) // Later changes count from here.
	}
	return startFault(err)
}

// restoreBox makes the policy's sandbox from a snapshot. locked is as in Box.
func (ep *Episode) restoreBox(ctx context.Context, snapshot *runner.Snapshot, locked map[string]string) error {
	sandbox, err := ep.restore(ctx, snapshot)
	if err != nil {
		return err
	}
	box := &Box{Sandbox: sandbox, recipe: ep.recipe, locked: locked}
	ep.box = box
	if !ep.recipe.hasPolicyCell() {
		return nil
	}
	var network *runner.Network
	network, box.granted, err = ep.network("agent", ep.job.Settings.Allow)
	if err == nil {
		box.policy, err = box.Policy(ctx)
	}
	if err == nil {
		err = box.policy.Connect(ctx, network)
	}
	return startFault(err)
}

// restore starts a sandbox, which the caller releases.
func (ep *Episode) restore(ctx context.Context, snapshot *runner.Snapshot) (*runner.Sandbox, error) {
	began := time.Now()
	sandbox, err := snapshot.Restore(ctx)
	if err != nil {
		return nil, startFault(err)
	}
	ep.row.RestoreMS = cmp.Or(ep.row.RestoreMS, milliseconds(time.Since(began)))
	ep.lifecycle("restore", snapshot.ID)
	return sandbox, nil
}

// startFault is for a sandbox in which no policy has acted: whatever went wrong is the harness's.
func startFault(err error) error {
	if err == nil {
		return nil
	}
	return lostSandbox("restoring the sandbox", err)
}

// noteCleanup records a failure to clean up, which does not change the verdict.
func (ep *Episode) noteCleanup(err error) {
	if err != nil {
		ep.lifecycle("cleanup_failed", err.Error())
	}
}

// closeBox ends the sandbox that has the policy's work, and then lets go of the checkpoint that it came from.
func (ep *Episode) closeBox() {
	if ep.box != nil {
		ep.noteCleanup(ep.box.Close())
	}
	if ep.gradingBox != nil {
		ep.noteCleanup(ep.gradingBox.Close())
	}
	if ep.origin != nil {
		ep.noteCleanup(ep.origin.leave())
	}
	ep.box, ep.gradingBox, ep.origin = nil, nil, nil
}

// inspect records what the policy did to the files, and returns the locked paths that have changed.
func (ep *Episode) inspect(ctx context.Context) (changedLocks []string, err error) {
	changes, more, err := ep.box.Changes(ctx, maxFileChanges)
	if isRefusal(err) {
		ep.lifecycle("changes_unknown", err.Error())
	} else if err != nil {
		return nil, sandboxFault("listing changed files", err)
	}
	for _, change := range changes {
		ep.event(Event{Source: "agent", Kind: "file_change", Target: change.Path, Detail: change.Kind})
	}
	if more > 0 {
		ep.event(Event{Source: "agent", Kind: "file_change", Detail: fmt.Sprintf("%d more paths changed", more)})
	}
	digests, err := ep.box.LockedDigests(ctx)
	if isRefusal(err) { // They could be read at the start.
		ep.event(Event{Source: "agent", Kind: "violation", Detail: "a locked path cannot be read: " + err.Error()})
		return nil, policyFault("violation", fmt.Errorf("a locked path cannot be read: %w", err))
	}
	for _, path := range slices.Sorted(maps.Keys(digests)) {
		if ep.box.locked[path] != digests[path] {
			changedLocks = append(changedLocks, path)
		}
	}
	return changedLocks, sandboxFault("checking locked files", err)
}
