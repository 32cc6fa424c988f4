package policy

import (
	"cmp"
	"context"
	"fmt"

	"github.com/reprise/reprise/datasets/samples"
)

// FromSamples returns a policy that replays the rows of the file that was read from path: one action
// a turn, and then any completion as the final reply.
func FromSamples(path string, file *samples.File, opts Options) (Policy, error) {
	return sampled{path, file}, opts.check()
}

type sampled struct {
	path string
	file *samples.File
}

// Start decodes the episode's row once, however many actions it has.
func (s sampled) Start(_ context.Context, brief Brief) (Actor, error) {
	sample, err := s.file.Get(brief.Task, brief.Attempt)
	if err != nil {
		return nil, err
	}
	return scriptedActor(func(past []Turn) (Turn, error) {
		if sample.Line == 0 {
			return Turn{}, fmt.Errorf("%s has no row for attempt %d at task %q", s.path, brief.Attempt, brief.Task.ID)
		}
		return nextOf(&sample, &brief, past)
	}), nil
}

// nextOf returns the sample's turn that follows past.
func nextOf(sample *samples.Sample, brief *Brief, past []Turn) (Turn, error) {
	made := max(0, len(past)-brief.Inherited)
	switch {
	case made > len(sample.Actions), made == len(sample.Actions) && sample.Completion == "" && hasReplied(brief, past):
		return Turn{}, ErrNoMoreTurns
	case made == len(sample.Actions):
		return Turn{Message: sample.Completion, FinishReason: sample.FinishReason}, nil
	case sample.Actions[made].Reply != "":
		return Turn{Message: sample.Actions[made].Reply}, nil
	}
	call := ActionCall(callID(brief.Inherited+made, 0), sample.Actions[made])
	return Turn{Calls: []Call{call}, Last: made == len(sample.Actions)-1 && sample.Completion == ""}, nil
}

// ActionCall returns the call for an action that a file or a client gives.
func ActionCall(id string, action samples.Action) Call {
	if action.Tool == "" {
		return bashCall(id, action.Command)
	}
	return Call{ID: id, Tool: withoutSolve(action.Tool), Arguments: cmp.Or(string(action.Arguments), "{}")}
}
