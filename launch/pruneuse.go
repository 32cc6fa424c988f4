package launch

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
	"github.com/reprise/reprise/workflows"
)

// This file tells whether a run is still in use. Each check returns the reason why it is, or "".

// whyUnderWay looks for a process on any host, or a workflow, that may still write to the run.
func (pr *Pruner) whyUnderWay(ctx context.Context, p *RunDir) (string, error) {
	if p.held == nil && p.locked() {
		return "it is under way", nil
	}
	if p.Manifest.IsService() && blob.IsBucket(p.location) {
		if open, err := p.Audit().Unsealed(ctx, "serve.start"); open || err != nil {
			return "its service has not been stopped; if that was killed, start it and stop it again", err
		}
	}
	if ended, err := p.isEndedRollout(ctx); ended || err != nil {
		return "", err
	}
	if service := p.service(ctx); service != nil {
		if why, err := pr.whyUnderWay(ctx, service); why != "" || err != nil {
			return "it has not ended, and its service is running", err
		}
	}
	last, err := plan.LastLaunch(ctx, p.blobs)
	if err != nil {
		return "", err
	}
	if present, err := p.present(ctx, last); present || err != nil {
		return "it is under way on " + last.Host, err
	}
	if last.Temporal.Address == "" {
		return "", nil
	}
	return pr.whyOnFleet(ctx, p, last)
}

// whyOnFleet asks the run's server. If that does not answer, only a run with nothing left to do counts as over.
func (pr *Pruner) whyOnFleet(ctx context.Context, p *RunDir, last *plan.Launch) (why string, err error) {
	server := reach(last, pr.Temporal)
	if pr.unreachable[server] == nil { // Each try may take many seconds.
		pr.unreachable[server] = ifRunning(ctx, server, last.RunID, pr.Log, func(*workflows.Client) error {
			why = "it is under way, on the Temporal server at " + server.Address
			return nil
		})
	}
	if pr.unreachable[server] == nil {
		return why, nil
	}
	counts, err := p.Store.Progress(ctx)
	if counts.Total() < last.Episodes {
		why = fmt.Sprintf("it may be under way: %v (--temporal names the server as it is now)", pr.unreachable[server])
	}
	return why, err
}

// isEndedRollout reports whether the run is a rollout that its service will never take up again.
func (p *RunDir) isEndedRollout(ctx context.Context) (bool, error) {
	data, err := p.blobs.ReadFile(ctx, rolloutFile)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	var rollout struct{ State string }
	_ = json.Unmarshal(data, &rollout) // One that is damaged has not ended.
	return rollout.State == "finished" || rollout.State == "cancelled" || rollout.State == "failed", err
}

// service returns the run of the service that this one is a rollout of, or nil.
func (p *RunDir) service(ctx context.Context) *RunDir {
	location, ok := strings.CutSuffix(p.location, "/"+plan.RolloutPrefix+p.Manifest.RunID)
	if !ok {
		return nil
	}
	if service, err := locate(ctx, location, p.cache); err == nil && service.Manifest != nil && service.Manifest.IsService() {
		return service
	}
	return nil
}

// whyUnfinished looks for episodes that a resume would run.
func (pr *Pruner) whyUnfinished(ctx context.Context, p *RunDir) (string, error) {
	if ended, err := p.isEndedRollout(ctx); ended || err != nil {
		return "", err
	}
	if p.Manifest.IsService() {
		for _, prefix := range []string{"pending/", "open/"} {
			if left, err := p.blobs.List(ctx, prefix); len(left) > 0 || err != nil {
				return "it has rollouts or episodes that its next start takes up", err
			}
		}
		return "", nil
	}
	switch counts, err := p.Store.Progress(ctx); {
	case err != nil:
		return "", err
	case counts.Total() < p.Manifest.Episodes:
		return fmt.Sprintf("it has %d of its %d episodes, and can be resumed", counts.Total(), p.Manifest.Episodes), nil
	case p.service(ctx) != nil:
		return "its service has yet to record its end", nil
	case counts.Error > 0 && !pr.WithErrors:
		return fmt.Sprintf("a resume would try its errors again (%d of %d episodes); --with-errors prunes it all the same", counts.Error, counts.Total()), nil
	}
	return "", nil
}

// whyNeeded looks for an unfinished branch or regrading that descends from the run, or from its service.
// Resuming one reads the tables, the inputs and the checkpoints that it started from.
func (pr *Pruner) whyNeeded(ctx context.Context, p *RunDir) (string, error) {
	ancestors := []string{p.Manifest.RunID}
	if service := p.service(ctx); service != nil {
		ancestors = append(ancestors, service.Manifest.RunID)
	}
	seen := map[string]bool{}
	for i := 0; i < len(ancestors); i++ {
		for _, location := range append(derivedRuns(pr.Cache, ancestors[i]), pr.derived[ancestors[i]]...) {
			if seen[location] || pr.going[location] || location == p.location {
				continue
			}
			seen[location] = true
			child, err := locate(ctx, location, pr.Cache)
			var why string
			if err == nil && child.Manifest != nil && child.Manifest.Origin != nil && child.Manifest.Origin.RunID == ancestors[i] {
				ancestors = append(ancestors, child.Manifest.RunID)
				why, err = pr.whyUnfinished(ctx, child)
			}
			if err != nil {
				why = err.Error()
			}
			if why != "" {
				return fmt.Sprintf("%s starts from it, and is not known to be finished: %s", location, why), ctx.Err()
			}
		}
	}
	return "", nil
}

// original returns the place where a run took its checkpoints, if it is still there and this one is a copy.
func (pr *Pruner) original(ctx context.Context, p *RunDir) string {
	here, _ := os.Stat(p.location)
	for _, location := range derivedRuns(pr.Cache, p.Manifest.RunID) {
		if there, _ := os.Stat(location); location == p.location || os.SameFile(here, there) {
			continue
		}
		if other, err := locate(ctx, location, pr.Cache); err == nil && other.Manifest != nil && other.Manifest.RunID == p.Manifest.RunID {
			return location
		}
	}
	return ""
}

// derivedDir is where the cache, which has a run's checkpoints, names the run and those that start from it.
func derivedDir(cache, runID string) string {
	return filepath.Join(cache, "derived", fmt.Sprintf("%.16x", sha256.Sum256([]byte(runID))))
}

// noteOrigin tells later prunes on this host that the run needs the one that it starts from, if any.
func (p *RunDir) noteOrigin(ctx context.Context) error {
	if p.Manifest.Origin == nil {
		return nil
	}
	return p.noteUnder(ctx, p.Manifest.Origin.RunID)
}

// noteCheckpoints tells later prunes on this host where the run is whose checkpoints the cache will have.
func (p *RunDir) noteCheckpoints(ctx context.Context) error {
	return p.noteUnder(ctx, p.Manifest.RunID)
}

func (p *RunDir) noteUnder(ctx context.Context, runID string) error {
	notes, err := blob.Open(ctx, derivedDir(p.cache, runID))
	if err != nil {
		return err
	}
	return notes.Put(ctx, fmt.Sprintf("%.16x", sha256.Sum256([]byte(p.location))), []byte(p.location))
}

func derivedRuns(cache, runID string) (locations []string) {
	notes, _ := os.ReadDir(derivedDir(cache, runID)) // Most runs have none.
	for _, note := range notes {
		if location, err := os.ReadFile(filepath.Join(derivedDir(cache, runID), note.Name())); err == nil {
			locations = append(locations, string(location))
		}
	}
	return locations
}
