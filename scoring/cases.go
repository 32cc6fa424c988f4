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

// evaluatorMemory is what EvalPlus and LiveCodeBench allow a solution.
const evaluatorMemory = 4 << 30

// casesGrader runs the program in a reply on inputs with expected outputs.
func casesGrader(task *datasets.Task, options Options) *Grader {
	cases := task.Cases
	if cases == nil {
		return nil
	}
	options.Timeout = cmp.Or(options.Timeout, task.Timeout)
	grader := &Grader{
		Name: isolated, Needs: Needs{Sandbox: Python},
		// The task's own prompt says how the program is run.
		Instruct: func(prompt string) string { return prompt + "\n\n" + codeInstruction },
		Grade: func(ctx context.Context, attempt *Attempt) (Score, error) {
			return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
				return gradeCases(ctx, sandbox, cases, attempt, options)
			})
		},
	}
	if cases.Evaluator == datasets.LiveCodeBench {
		grader.Needs.Memory = evaluatorMemory
	}
	if cases.Evaluator != datasets.CodeContests {
		grader.offer([]string{"numpy"})
	}
	return grader.counting(options)
}

// gradeCases runs the program once for each case. It stops at the first that fails, unless the reward is
// the share that pass. The expected outputs stay on the host.
func gradeCases(ctx context.Context, sandbox *runner.Sandbox, cases *datasets.Cases, attempt *Attempt, options Options) (Score, error) {
	tests, err := cases.All()
	if err != nil {
		return Score{}, err
	}
	input := request{
		Role: "program", Seed: attempt.Seed, Workdir: workdir, EntryPoint: cases.EntryPoint, Evaluator: cases.Evaluator,
		Code: wanted{entryPoint: cases.EntryPoint}.extract(attempt.Reply),
	}
	if cases.EntryPoint != "" {
		input.Role = "function"
	}
	program, matches := runner.Program{Input: input.encode(), Timeout: options.Timeout}, matcher(cases, tests)
	score, passed := binary(true, ""), 0
	for i, test := range tests {
		program.Stdin, program.MaxOutput = []byte(test.Input), 2*len(test.Output)+1<<20
		result, err := sandbox.Python(ctx, program)
		broken, isBroken := policyBroke(err)
		if err != nil && !isBroken {
			return Score{}, err
		}
		verdict := broken
		if !isBroken {
			verdict = caseScore(result, test, matches, options.Timeout)
		}
		if verdict.Reward == 1 {
			passed++
		} else if score.Reward == 1 {
			score = Failed(verdict.StopReason, fmt.Sprintf("test %d of %d: %s", i+1, len(tests), verdict.Output))
		}
		if isBroken || score.Reward < 1 && !options.Fraction {
			break
		}
	}
	if options.Fraction {
		score.setShare(passed, len(tests))
	}
	return score, nil
}

func caseScore(result runner.Result, test datasets.Case, matches func(got, want string) bool, timeout time.Duration) Score {
	complaint := strings.TrimSpace(result.Stderr.Text())
	switch got := result.Stdout.Text(); {
	case result.TimedOut:
		return Failed("timeout", "timed out after "+timeout.String())
	case result.ExitCode != 0 && strings.HasSuffix(complaint, "MemoryError"):
		return Failed("out_of_memory", "MemoryError")
	case result.ExitCode != 0:
		return binary(false, fmt.Sprintf("exit code %d\n%s", result.ExitCode, lastBytes(complaint, 1000)))
	case result.Stdout.Truncated():
		return binary(false, fmt.Sprintf("%d bytes of output, far more than expected", result.Stdout.Bytes))
	case !matches(got, test.Output):
		return binary(false, fmt.Sprintf("expected %.300q, got %.300q", test.Output, got))
	}
	return binary(true, "")
}
