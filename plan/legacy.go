package plan

import (
	"context"
	"fmt"
	"slices"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
)

// keepLegacy decides for a regrading which datasets of a run without formats on record are still read as
// that run read them. They are those that the user's own grader or rubric grades, where today's formats
// could only change the ids and the prompts, and those of a regrading that an earlier release has begun.
func (d Derivation) keepLegacy(ctx context.Context, spec *Spec) error {
	if d.Resumes != nil && len(d.Resumes.Datasets) == len(spec.Datasets) {
		for i, was := range d.Resumes.Datasets {
			spec.Datasets[i].Legacy = was.Legacy
		}
		return nil
	}
	layers := []Values{spec.Settings, d.Settings, spec.Variants[0].Settings}
	for _, entry := range spec.Policies {
		layers = append(layers, entry.Settings)
	}
	values := merge(layers...)
	if d.Format != "" || values["grader"] == nil && values["rubric"] == nil || !slices.ContainsFunc(d.From.Datasets, func(was Dataset) bool { return was.Legacy }) {
		return nil
	}
	var sets []*datasets.Index
	for _, was := range d.From.Datasets {
		set, err := was.loadCopy(ctx, d.Cache, func(in Input) (string, error) { return in.fetch(ctx, d.Store, d.Cache) })
		if err != nil {
			return err
		}
		sets = append(sets, set)
	}
	kept := spec.keptChecks(sets)
	for i, set := range sets {
		ownChecks := kept != datasets.NoChecks && set.Checks >= kept
		spec.Datasets[i].Legacy = d.From.Datasets[i].Legacy && !ownChecks
	}
	return nil
}

// otherQuestion refuses to grade a row against a task that asks something else than its policy was asked.
// Samples are the exception where only the format has changed: they were made without our prompt.
func (d Derivation) otherQuestion(row *episodes.Row, now *Dataset, task *datasets.Task) error {
	err := fmt.Errorf("the questions differ: task %q of %s is no longer the one that the policy was asked", row.TaskID, row.Dataset)
	if !slices.ContainsFunc(d.From.Datasets, func(was Dataset) bool { return was.Name == now.Name && was.Input.Digest == now.Input.Digest }) {
		return err
	}
	for _, entry := range d.From.Policies {
		if _, isSamples := entry.samplesFile(); isSamples && entry.Name == row.Policy {
			return nil
		}
	}
	return fmt.Errorf("%w, since the format %s asks it in another way: run the policy again, or name the earlier format with --dataset-format", err, task.Format)
}
