package scoring

import (
	"context"

	"github.com/reprise/reprise/runner"
)

// Artifacts takes the files that a grader leaves with its episode. Nothing that it does can fail a
// grading. A name that is given again replaces the earlier file.
type Artifacts interface {
	// Whole keeps a file outside the run's cap.
	Whole(name string, content []byte)
	// Output keeps what a command printed, and Folder the files in a cell's folder, under the cap.
	Output(name string, output runner.Output)
	Folder(ctx context.Context, name string, cell *runner.Cell, dir string)
	// MaxOutput returns how many bytes of an Output the cap has room for.
	MaxOutput() int
}

// Keep stores a file with the episode, whole and whatever the run's cap, so the grader bounds its size.
func (a *Attempt) Keep(name string, content []byte) {
	if a.Artifacts != nil {
		a.Artifacts.Whole(name, content)
	}
}

// KeepOutput stores what a command printed with the episode, as far as the run's cap allows.
func (a *Attempt) KeepOutput(name string, output runner.Output) {
	if a.Artifacts != nil {
		a.Artifacts.Output(name, output)
	}
}

// KeepVerifier stores the files and the output of a verifier that has run in cell, under Harbor's names.
// The cell is nil if it could not be opened.
func (a *Attempt) KeepVerifier(ctx context.Context, cell *runner.Cell, output runner.Output) {
	if a.Artifacts != nil && cell != nil {
		a.Artifacts.Folder(ctx, "verifier", cell, runner.RewardDir)
		a.Artifacts.Output("verifier/test-stdout.txt", output)
	}
}

// MaxOutput returns the MaxOutput for a command whose output is to be kept. The guest holds that
// output in the sandbox's own memory, so it is never more than a small share of that.
func (a *Attempt) MaxOutput(sandbox *runner.Sandbox) int {
	const memoryShare = 64
	if a.Artifacts == nil {
		return 2 * maxGraderOutput
	}
	return max(2*maxGraderOutput, min(a.Artifacts.MaxOutput(), int(sandbox.Memory()/memoryShare)))
}
