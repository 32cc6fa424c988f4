package scoring

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

// casesGrader runs the program in a reply on inputs with expected outputs.
func casesGrader(task *datasets.Task, options Options) *Grader {
	if task.Cases == nil {
		return nil
	}
	return &Grader{
		Name: "isolated", Needs: Needs{Sandbox: Python},
		// The task's own prompt says how the program is run.
		Instruct: func(prompt string) string { return prompt + "\n\n" + codeInstruction },
		Grade: func(ctx context.Context, attempt *Attempt) (Score, error) {
			return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
				return gradeCases(ctx, sandbox, task.Cases, attempt, cmp.Or(options.Timeout, task.Timeout))
			})
		},
	}
}

// gradeCases runs the program once for each case, and stops at the first that fails. The expected
// outputs stay on the host.
func gradeCases(ctx context.Context, sandbox *runner.Sandbox, task *datasets.Cases, attempt *Attempt, timeout time.Duration) (Score, error) {
	input := request{Role: "program", Seed: attempt.Seed, Workdir: workdir, EntryPoint: task.EntryPoint, Code: extractCode(attempt.Reply, task.EntryPoint)}
	matches := sameText
	if task.EntryPoint != "" {
		input.Role, matches = "function", sameJSON
	}
	program := runner.Program{Input: input.encode(), Timeout: timeout}
	for i, test := range task.Tests {
		program.Stdin, program.MaxOutput = []byte(test.Input), 2*len(test.Output)+1<<20
		result, err := sandbox.Python(ctx, program)
		if err != nil {
			return Score{}, err
		}
		which := fmt.Sprintf("test %d of %d: ", i+1, len(task.Tests))
		complaint := strings.TrimSpace(result.Stderr.Text())
		switch got := result.Stdout.Text(); {
		case result.TimedOut:
			return Failed("timeout", which+"timed out after "+timeout.String()), nil
		case result.ExitCode != 0 && strings.HasSuffix(complaint, "MemoryError"):
			return Failed("out_of_memory", which+"MemoryError"), nil
		case result.ExitCode != 0:
			return binary(false, fmt.Sprintf("%sexit code %d\n%s", which, result.ExitCode, lastBytes(complaint, 1000))), nil
		case result.Stdout.Truncated():
			return binary(false, fmt.Sprintf("%s%d bytes of output, far more than expected", which, result.Stdout.Bytes)), nil
		case !matches(got, test.Output):
			return binary(false, fmt.Sprintf("%sexpected %.300q, got %.300q", which, test.Output, got)), nil
		}
	}
	return binary(true, ""), nil
}
