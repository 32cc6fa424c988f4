package episodes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/snapshots"
)

// probeTimeout limits the look for one library or tool, which may have to compile something.
const probeTimeout = 2 * time.Minute

// Missing names what the job's graders require and its image lacks. It builds the snapshot if they require anything.
// paid says that the job's replies are yet to be bought.
func (e *Engine) Missing(ctx context.Context, job Job, paid bool) ([]string, error) {
	ep := e.newEpisode(job)
	if !ep.recipe.needs(func(n scoring.Needs) bool { return len(n.Requires)+len(n.Wants) > 0 }) {
		return nil, nil
	}
	if err := ep.prepare(ctx); errors.Is(err, snapshots.ErrNotPulled) {
		return nil, nil // The episodes look, on the hosts that have the image.
	} else if err != nil {
		return nil, err
	}
	return ep.missing(ctx, paid)
}

func (ep *Episode) missing(ctx context.Context, paid bool) (names []string, err error) {
	for _, grader := range ep.recipe.Graders {
		required := grader.Needs.Requires
		if paid {
			required = slices.Concat(required, grader.Needs.Wants)
		}
		for _, requirement := range required {
			if has, err := ep.has(ctx, requirement); err != nil {
				return nil, err
			} else if !has {
				names = append(names, requirement.Name)
			}
		}
	}
	return names, nil
}

// checkRequirements fails if the image lacks something that the graders require.
func (ep *Episode) checkRequirements(ctx context.Context) error {
	names, err := ep.missing(ctx, ep.job.Log != nil)
	if len(names) > 0 {
		return fmt.Errorf("task %q cannot be graded here: the image lacks %s", ep.job.Task.ID, strings.Join(names, ", "))
	}
	return err
}

// has runs a requirement's probe in a sandbox of its own, once for each snapshot.
func (ep *Episode) has(ctx context.Context, requirement scoring.Requirement) (bool, error) {
	return ep.engine.probes.Get(ctx, [2]string{ep.snapshot.ID, requirement.Probe}, func(bool) bool { return true }, func() (bool, error) {
		sandbox, err := ep.restoreOnline(ctx, ep.snapshot)
		if err != nil {
			return false, lostSandbox("looking for "+requirement.Name, err)
		}
		defer func() { ep.noteCleanup(sandbox.Close()) }()
		var result runner.Result
		cell, err := sandbox.Policy(ctx)
		if err == nil {
			result, err = cell.Exec(ctx, runner.Command{Argv: []string{"sh", "-c", requirement.Probe}, Timeout: probeTimeout})
		}
		if err != nil {
			return false, lostSandbox("looking for "+requirement.Name, err)
		}
		return result.ExitCode == 0 && !result.TimedOut, nil
	})
}

// recall keeps a grader's JSON in the cache, by the snapshot and the input from which it was computed.
// Episodes that ask at once share one computation.
func (ep *Episode) recall(ctx context.Context, input []byte, compute func() ([]byte, error)) ([]byte, error) {
	dir, name := filepath.Join(ep.engine.runner.CacheDir(), "expected"), fmt.Sprintf("%x", sha256.Sum256(append([]byte(ep.snapshot.ID), input...)))
	defer ep.engine.recalls.Forget(name)
	return ep.engine.recalls.Get(ctx, name, func([]byte) bool { return true }, func() ([]byte, error) {
		if text, err := os.ReadFile(filepath.Join(dir, name)); err == nil && json.Valid(text) {
			return text, nil
		}
		text, err := compute()
		if err != nil {
			return nil, err
		}
		if cache, err := blob.Open(ctx, dir); err == nil {
			_ = cache.Put(ctx, name, text) // What is not kept is computed again.
		}
		return text, nil
	})
}
