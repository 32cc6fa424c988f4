package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/plan"
)

// Delete carries out one Pruning of Plan, unless its run has changed since. It may be killed at any moment.
func (pr *Pruner) Delete(ctx context.Context, planned *Pruning) error {
	p, err := locate(ctx, planned.Run, pr.Cache)
	if err != nil {
		return err
	}
	if begun, err := p.blobs.Exists(ctx, tombstoneFile); p.Manifest == nil && !begun { // Another prune has deleted it.
		return err
	}
	defer p.unlock()
	if err := p.lock(ctx); err != nil {
		return err
	}
	now := pr.survey(ctx, p)
	switch {
	case now.Err != nil:
		return now.Err
	case now.Spared != "":
		return errors.New("it is left alone after all: " + now.Spared)
	case !planned.covers(now):
		return errors.New("it is left alone, as it has changed since it was listed")
	case now.Whole:
		return pr.deleteWhole(ctx, p, now)
	}
	return pr.deleteParts(ctx, p, now)
}

// covers reports whether a later Pruning is of the same launch, and has no file that this one lacks.
func (pruning *Pruning) covers(later *Pruning) bool {
	listed := map[PrunedFile]bool{}
	for _, file := range pruning.Files {
		listed[file] = true
	}
	return pruning.runID == later.runID && pruning.launch == later.launch && pruning.Whole == later.Whole &&
		!slices.ContainsFunc(later.Files, func(file PrunedFile) bool { return !listed[file] })
}

// keys returns those of the run's own files that are to go.
func (pruning *Pruning) keys() (keys []string) {
	for _, file := range pruning.Files {
		if !file.Cached {
			keys = append(keys, file.Key)
		}
	}
	return keys
}

// deleteWhole makes the run cease to be one before any table goes, so that no reader scores what is left.
func (pr *Pruner) deleteWhole(ctx context.Context, p *RunDir, pruning *Pruning) error {
	if err := pr.deleteCheckpoints(pruning); err != nil {
		return err
	}
	if err := p.blobs.Put(ctx, tombstoneFile, []byte("This run is being deleted. Run reprise prune on it to finish.\n")); err != nil {
		return err
	}
	for _, keys := range [][]string{{manifestFile}, {rolloutFile}, pruning.keys()} {
		if err := p.blobs.Delete(ctx, keys...); err != nil {
			return err
		}
	}
	if p.Manifest == nil || pr.original(ctx, p) == "" {
		_ = os.RemoveAll(derivedDir(pr.Cache, pruning.runID)) // What stays is only a few names.
	}
	return p.removeFolders(ctx)
}

func (pr *Pruner) deleteParts(ctx context.Context, p *RunDir, pruning *Pruning) error {
	for _, part := range BulkyParts {
		if !slices.ContainsFunc(pruning.Files, func(file PrunedFile) bool { return file.Part == part }) {
			continue
		}
		if part == partInputs {
			if err := p.keepQuestions(ctx); err != nil {
				return fmt.Errorf("keeping the prompts of its tasks: %w", err)
			}
		}
		note := fmt.Appendf(nil, "%s by %s\n", time.Now().UTC().Format(time.RFC3339), audit.User())
		if err := p.blobs.Put(ctx, prunedDir+part, note); err != nil {
			return err
		}
	}
	if err := pr.deleteCheckpoints(pruning); err != nil {
		return err
	}
	return p.blobs.Delete(ctx, pruning.keys()...)
}

func (pr *Pruner) deleteCheckpoints(pruning *Pruning) error {
	var ids []string
	for _, file := range pruning.Files {
		if file.Cached {
			ids = append(ids, file.Key)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	return pr.snapshots.RemoveCheckpoints(ids)
}

// keepQuestions stores what export, view and compare read of the inputs.
func (p *RunDir) keepQuestions(ctx context.Context) error {
	templates := map[[2]string][]string{}
	err := p.Store.VisitRows(ctx, func(row *episodes.Row) {
		task, template := [2]string{row.Dataset, row.TaskID}, plan.PromptTemplate(row.Settings)
		used := templates[task]
		if template != "" && !slices.Contains(used, template) {
			used = append(used, template)
		}
		templates[task] = used
	}, "dataset", "task_id", "settings")
	if err != nil {
		return err
	}
	unpacked, err := os.MkdirTemp("", "reprise-prune-") // The cache would keep its copy for a day.
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(unpacked) }()
	return p.Manifest.KeepQuestions(ctx, p.blobs, unpacked, templates)
}
