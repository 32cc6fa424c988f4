package policy

import (
	"fmt"

	"github.com/reprise/reprise/internal/samples"
)

// newSamples returns a policy that replays the rows of a file: a completion as the final reply, or
// one action a turn.
func newSamples(path string) (Policy, error) {
	file, err := samples.Read(path)
	if err != nil {
		return nil, err
	}
	return script(func(brief *Brief, made int) (Turn, error) {
		if brief.Attempt < 0 || brief.Attempt >= file.Attempts(brief.Task.ID) {
			return Turn{}, fmt.Errorf("%s has no row for attempt %d at task %q", path, brief.Attempt, brief.Task.ID)
		}
		sample := file.Get(brief.Task.ID, brief.Attempt)
		if made >= len(sample.Actions) {
			return Turn{Message: sample.Completion}, nil
		}
		call := bashCall(callID(brief.Inherited+made, 0), sample.Actions[made])
		return Turn{Calls: []Call{call}, Last: made == len(sample.Actions)-1}, nil
	}), nil
}
