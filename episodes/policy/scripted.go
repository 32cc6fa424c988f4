package policy

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/samples"
	"github.com/reprise/reprise/internal/textfile"
)

// script is a policy whose turns are a function of the episode and of its past.
type script func(brief *Brief, past []Turn) (Turn, error)

func (s script) Start(_ context.Context, brief Brief) (Actor, error) {
	return scriptedActor(func(past []Turn) (Turn, error) { return s(&brief, past) }), nil
}

// hasReplied reports whether the last turn is the policy's own reply, which a user has answered.
func hasReplied(brief *Brief, past []Turn) bool {
	return len(past) > brief.Inherited && past[len(past)-1].User != ""
}

// scriptedActor is an Actor that holds nothing to release.
type scriptedActor func(past []Turn) (Turn, error)

func (a scriptedActor) Next(_ context.Context, past []Turn) (Turn, error) { return a(past) }

func (scriptedActor) Close() error { return nil }

func nop(brief *Brief, past []Turn) (Turn, error) { return nextOf(&samples.Sample{}, brief, past) }

func oracle(brief *Brief, past []Turn) (Turn, error) {
	task := brief.Task
	if !HasReference(task) {
		return Turn{}, fmt.Errorf("task %q has no reference solution", task.ID)
	}
	actions, err := samples.ReferenceActions(task)
	if err != nil {
		return Turn{}, fmt.Errorf("task %q: %w", task.ID, err)
	}
	if task.Reference != "" || actions != nil {
		return nextOf(&samples.Sample{Actions: actions, Completion: task.Reference}, brief, past)
	}
	return Turn{Calls: []Call{{ID: callID(max(len(past), brief.Inherited), 0), Tool: Solve, Arguments: "{}"}}, Last: true}, nil
}

// Oracle returns the policy that gives each task its reference solution.
func Oracle() Policy { return control{script: oracle, solves: true} }

// control is the oracle or nop, whose episodes hold nothing but what the task's authors wrote.
type control struct {
	script
	solves bool
}

// IsControl reports whether a policy is the Oracle or nop, and which.
func IsControl(p Policy) (isControl, isOracle bool) {
	c, isControl := p.(control)
	return isControl, c.solves
}

// HasReference reports whether the Oracle can solve a task.
func HasReference(task *datasets.Task) bool {
	if stages := task.Stages(); len(stages) > 0 {
		return !slices.ContainsFunc(stages, func(stage datasets.Stage) bool { return !HasReference(stage.Task) })
	}
	if task.Reference != "" || task.Files() == nil {
		actions, malformed := samples.ReferenceActions(task)
		return task.Reference != "" || actions != nil || malformed != nil // The oracle says what is wrong with those.
	}
	_, err := fs.Stat(task.Files(), "solution/solve.sh")
	return err == nil
}

// callID names a call that has no name from a server. It is unique within an episode, and is nine
// letters and digits, which is all that Mistral's chat templates take.
func callID(turn, index int) string {
	return fmt.Sprintf("t%05dc%02s", turn, strconv.FormatInt(int64(index), 36))
}

func bashCall(id, command string) Call {
	return Call{ID: id, Tool: Bash, Arguments: string(encode(map[string]string{"command": command}))}
}

// encode returns the JSON of a value that cannot fail to have one. It leaves <, > and & as they are,
// since people and models read the result.
func encode(value any) json.RawMessage {
	text, _ := textfile.Marshal(value)
	return text
}
