package policy

import (
	"context"
	"fmt"

	"github.com/reprise/reprise/datasets/samples"
)

// newSamples returns a policy that replays the rows of a file: a completion as the final reply, or
// one action a turn.
func newSamples(path string) (Policy, error) {
	file, err := samples.Read(context.Background(), path)
	if err != nil {
		return nil, err
	}
	return sampled{path, file}, nil
}

// FromSamples is New for "samples:FILE", where the caller has read the file at path already.
func FromSamples(path string, file *samples.File, opts Options) (Policy, error) {
	return sampled{path, file}, opts.check()
}

type sampled struct {
	path string
	file *samples.File
}

// Start decodes the episode's row once, however many actions it has.
func (s sampled) Start(ctx context.Context, brief Brief) (Actor, error) {
	var sample samples.Sample
	var missing error
	if brief.Attempt < 0 || brief.Attempt >= s.file.Attempts(brief.Task.ID) {
		missing = fmt.Errorf("%s has no row for attempt %d at task %q", s.path, brief.Attempt, brief.Task.ID)
	} else {
		sample = s.file.Get(brief.Task, brief.Attempt)
	}
	return script(func(brief *Brief, made int) (Turn, error) {
		if made >= len(sample.Actions) {
			return Turn{Message: sample.Completion, FinishReason: sample.FinishReason}, missing
		}
		call := bashCall(callID(brief.Inherited+made, 0), sample.Actions[made])
		return Turn{Calls: []Call{call}, Last: made == len(sample.Actions)-1}, nil
	}).Start(ctx, brief)
}
