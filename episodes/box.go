package episodes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/scoring/usercode"
)

// maxFileChanges bounds the file_change events of one episode.
const maxFileChanges = 1000

// fileChange is the kind of the event for a path that the policy has created, changed or deleted.
const fileChange = "file_change"

// Box is the sandbox in which a policy acts. Its episode opens and closes it. Where the recipe
// asks for one, it also has the policy's cell, with its way out through the proxy.
type Box struct {
	*runner.Sandbox
	recipe *Recipe
	policy *runner.Cell
	// userCode has the user's files, if the recipe has any.
	userCode usercode.Host
	// network is the policy's way out.
	network *runner.Network
	// granted holds the host's environment variables that the task may name.
	granted map[string]string
	start   startState
	// servers holds the clients of the task's MCP servers that have been used, by name.
	servers map[string]*serverClient
	// agent is the latest run of an installed agent, or nil.
	agent *agentRun
}

// startState is what a sandbox held at the task's start, before the policy's first action.
type startState struct {
	// locked holds the digests of the locked paths.
	locked map[string]string
	// files are those of the workspace that already differed from the image's.
	files []runner.File
}

// env returns the environment variables of the policy's shell.
func (b *Box) env() []string { return datasets.Expand(b.granted, b.recipe.Build.Env, b.recipe.Act.Env) }

// openBox gets the policy's sandbox ready at the task's start, unless it has one or needs none.
func (ep *Episode) openBox(ctx context.Context) error {
	if ep.box != nil || !ep.recipe.HasSandbox() {
		return nil
	}
	if err := ep.restoreBox(ctx, ep.snapshot, startState{}); err != nil || ep.box.policy == nil {
		return err
	}
	err := ep.box.policy.Put(ctx, "/logs", taskfiles.Folders("agent", "artifacts")) // As Harbor has them.
	if err != nil {
		return startFault(err)
	}
	if err := ep.startUserFiles(ctx); err != nil {
		return err
	}
	if err := ep.startServers(ctx); err != nil {
		return err
	}
	return startFault(ep.noteStart(ctx))
}

// noteStart records the state of a sandbox in which no policy has acted. Later changes count from here.
func (ep *Episode) noteStart(ctx context.Context) (err error) {
	if ep.box.start.locked, err = ep.box.LockedDigests(ctx); err != nil {
		return err
	}
	changes, more, err := ep.box.Changes(ctx, maxFileChanges)
	differs, workspace := more > 0, strings.TrimSuffix(ep.workspace(), "/")+"/"
	for _, change := range changes {
		differs = differs || strings.HasPrefix(change.Path, workspace)
	}
	if err == nil && differs && ep.keepsFiles() {
		ep.box.start.files, err = ep.changedWork(ctx)
	}
	return err
}

// beginOwnChanges makes the file changes of a branch or a fork count from here, where its own steps begin.
func (ep *Episode) beginOwnChanges(ctx context.Context) error {
	if ep.box == nil || ep.box.policy == nil || ep.regrading() {
		return nil
	}
	_, _, err := ep.box.Changes(ctx, 0)
	return startFault(err)
}

// restoreBox makes the policy's sandbox from a snapshot.
func (ep *Episode) restoreBox(ctx context.Context, snapshot *runner.Snapshot, start startState) error {
	sandbox, err := ep.restore(ctx, snapshot)
	if err != nil {
		return err
	}
	box := &Box{Sandbox: sandbox, recipe: ep.recipe, start: start}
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
		err = box.openUserCode(ctx, network)
	}
	if err == nil {
		box.network, err = network, box.policy.Connect(ctx, network)
	}
	return startFault(err)
}

// restore starts a sandbox, which the caller releases.
func (ep *Episode) restore(ctx context.Context, snapshot *runner.Snapshot) (*runner.Sandbox, error) {
	began := time.Now()
	sandbox, err := ep.restoreOnline(ctx, snapshot)
	if err != nil {
		return nil, startFault(err)
	}
	ep.row.RestoreMS = cmp.Or(ep.row.RestoreMS, milliseconds(time.Since(began)))
	ep.lifecycle("restore", snapshot.ID)
	return sandbox, nil
}

// startFault is for a sandbox in which no policy has acted: whatever went wrong is the harness's.
func startFault(err error) error {
	if err == nil || isBug(err) {
		return err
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

// listChanges makes an event of each path that the policy's own steps have changed. A regrading has no
// steps of its own, and gives those of its parent.
func (ep *Episode) listChanges(ctx context.Context) error {
	if ep.regrading() {
		ep.inheritChanges()
		return nil
	}
	changes, more, err := ep.box.Changes(ctx, maxFileChanges)
	if isRefusal(err) {
		ep.lifecycle("changes_unknown", err.Error())
	} else if err != nil {
		return sandboxFault("listing changed files", err)
	}
	ep.noteChanges(changes, more)
	return nil
}

func (ep *Episode) noteChanges(changes []runner.Change, more int) {
	for _, change := range changes {
		ep.event(Event{Source: "agent", Kind: fileChange, Target: change.Path, Detail: change.Kind})
	}
	if more > 0 {
		ep.event(Event{Source: "agent", Kind: fileChange, Detail: fmt.Sprintf("%d more paths changed", more)})
	}
}

// inspect records what the policy did to the files, and returns the locked paths that have changed.
func (ep *Episode) inspect(ctx context.Context) (changedLocks []string, err error) {
	if err := ep.listChanges(ctx); err != nil {
		return nil, err
	}
	ep.keepWork(ctx)
	if !ep.recipe.needs(scoring.Needs.ReadsState) { // A resume will not open the sandbox again: see logInspected.
		if err := ep.flushArtifacts(ctx); err != nil {
			return nil, err
		}
	}
	digests, err := ep.box.LockedDigests(ctx)
	if isRefusal(err) { // They could be read at the start.
		ep.event(Event{Source: "agent", Kind: "violation", Detail: "a locked path cannot be read: " + err.Error()})
		return nil, policyFault("violation", fmt.Errorf("a locked path cannot be read: %w", err))
	}
	for _, path := range slices.Sorted(maps.Keys(digests)) {
		if ep.box.start.locked[path] != digests[path] {
			changedLocks = append(changedLocks, path)
		}
	}
	return changedLocks, sandboxFault("checking locked files", err)
}
