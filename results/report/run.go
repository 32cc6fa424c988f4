package report

import (
	"context"
	"fmt"
	"slices"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/plan"
)

// storedRun is a run's tables and its run.json.
type storedRun struct {
	*store.Store
	blobs blob.Store
	// manifest is empty if only the tables are there.
	manifest *plan.Manifest
}

func openRun(ctx context.Context, s *store.Store) *storedRun {
	run := &storedRun{Store: s, manifest: &plan.Manifest{}}
	if blobs, err := blob.Open(ctx, s.Location()); err == nil {
		if manifest, err := plan.ReadManifest(ctx, blobs); err == nil {
			run.blobs, run.manifest = blobs, manifest
		}
	}
	return run
}

// scan visits the rows of a run that has some, errors that are not in the tables yet among them.
// It warns if they are not the whole run, or the run is not of all its tasks.
func (r *storedRun) scan(ctx context.Context, columns []string, visit func(*episodes.Row)) (warnings []string, err error) {
	return r.scanParts(ctx, columns, func(part store.Part) error {
		for i := range part.Rows {
			visit(&part.Rows[i])
		}
		return nil
	})
}

// scanParts is scan for a reader that takes the rows a part at a time.
func (r *storedRun) scanParts(ctx context.Context, columns []string, visit func(store.Part) error) (warnings []string, err error) {
	// Counting first means that a flush during the scan raises no warning.
	committed, err := r.Progress(ctx)
	if err != nil {
		return nil, err
	}
	rows := 0
	for part, err := range r.Parts(ctx, 0, columns...) {
		if err == nil {
			err = visit(part)
		}
		if err != nil {
			return nil, err
		}
		rows += len(part.Rows)
	}
	return r.shortfall(rows, committed.Total()-rows)
}

// shortfall warns of what so many rows leave out: the missing episodes that are in the journal, and others.
func (r *storedRun) shortfall(rows, missing int) (warnings []string, err error) {
	const advice = "wait for the run or service or, if it was interrupted, repeat its command"
	switch {
	case rows == 0 && missing == 0:
		return nil, usage("%s holds no episodes: it is not a run, or none has finished yet", r.Location())
	case rows == 0:
		return nil, usage("%s has %s that are not in its tables yet: %s", r.Location(), plural(missing, "episode"), advice)
	case missing > 0:
		warnings = append(warnings, fmt.Sprintf("%s is unfinished, and this leaves out %s not in its tables yet: %s",
			r.Location(), plural(missing, "episode"), advice))
	}
	if all := r.manifest.Episodes; rows < all {
		warnings = append(warnings, fmt.Sprintf("%s is not finished: these are %d of its %d episodes", r.Location(), rows, all))
	}
	if r.manifest.Partial {
		warnings = append(warnings, fmt.Sprintf("%s was run with --partial, so its scores may be of only some of its tasks", r.Location()))
	}
	return warnings, nil
}

// graders returns those that the run has on record for a dataset.
func (r *storedRun) graders(dataset string) []string {
	for _, d := range r.manifest.Datasets {
		if d.Name == dataset {
			return d.Graders
		}
	}
	return nil
}

// modelColumns are those that models reads.
var modelColumns = []string{"models", "policy_version"}

// models returns the names that a row's server gave its model, each with a trainer's label for the
// weights if there is one. A row of format 1 has only the last name, or the label.
func models(row *episodes.Row) (names []string) {
	switch {
	case row.PolicyVersion == "" || slices.Contains(row.Models, row.PolicyVersion):
		return row.Models
	case len(row.Models) == 0:
		return []string{row.PolicyVersion}
	}
	for _, model := range row.Models {
		names = append(names, model+"@"+row.PolicyVersion)
	}
	return names
}
