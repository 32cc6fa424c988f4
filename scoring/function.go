package scoring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/fence"
	"github.com/reprise/reprise/runner"
)

// maxGraderOutput is how many bytes of a grader's words are kept.
const maxGraderOutput = 8 << 10

// codeInstruction asks for code in the form that extractCode reads best.
const codeInstruction = "Reply with all of the code, imports included, in one fenced block."

// ErrUntested says that a task's tests ended, or would, without a check having run. The completion
// may be why, as when the tests loop over what it returns: grading the reference tells.
var ErrUntested = errors.New("no test ran")

// functionGrader runs a test program against the function in a reply.
func functionGrader(task *datasets.Task, options Options) *Grader {
	function := task.Function
	if function == nil {
		return nil
	}
	options.Timeout = cmp.Or(options.Timeout, task.Timeout)
	grader := &Grader{Name: "isolated", Needs: Needs{Sandbox: Python}}
	if options.Official {
		grader.Name = "official"
	}
	grader.Instruct = func(prompt string) string {
		switch {
		case strings.TrimSpace(function.Prefix) == strings.TrimSpace(prompt):
			return "Complete this Python function. " + codeInstruction + "\n\n" + fence.Wrap("python", prompt)
		case function.EntryPoint != "":
			return prompt + "\n\nWrite Python code that defines `" + function.EntryPoint + "`. " + codeInstruction
		}
		return prompt + "\n\nWrite the solution in Python. " + codeInstruction
	}
	grader.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		grade := func(completion string) (Score, error) {
			return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
				return gradeFunction(ctx, sandbox, function, completion, attempt.Seed, options)
			})
		}
		score, err := grade(attempt.Reply)
		if errors.Is(err, ErrUntested) && task.Reference != "" {
			if reference, referenceErr := grade(task.Reference); referenceErr == nil && reference.Reward >= 1 {
				score.Output += "\n[they do check the reference solution, so this attempt kept them from it]"
				return score, nil
			}
		}
		return score, err
	}
	return grader
}

func gradeFunction(ctx context.Context, sandbox *runner.Sandbox, task *datasets.Function, completion string, seed int64, options Options) (Score, error) {
	code := extractCode(completion, task.EntryPoint)
	candidate := request{
		Role: "candidate", Seed: seed, Workdir: workdir, EntryPoint: task.EntryPoint,
		Prefix: task.Prefix, Code: code, Whole: isWhole(code, task.EntryPoint),
	}
	program := runner.Program{Timeout: options.Timeout, MaxOutput: maxGraderOutput}
	if options.Official {
		candidate.Role, candidate.Tests, candidate.Plain = "official", task.Tests, arePlain(task.Tests)
	} else {
		program.Tests = request{
			Role: "judge", Seed: seed, EntryPoint: task.EntryPoint, Prefix: task.Prefix, Tests: task.Tests, Plain: arePlain(task.Tests),
		}.encode()
	}
	program.Input = candidate.encode()
	result, err := sandbox.Python(ctx, program)
	output := result.Stdout.Text() + result.Stderr.Text()
	switch {
	case err != nil:
		return Score{}, err
	case result.TimedOut:
		return Failed("timeout", fmt.Sprintf("timed out after %s", options.Timeout)), nil
	case result.ExitCode == exitOutOfMemory:
		return Failed("out_of_memory", output), nil
	case result.ExitCode == exitUntested:
		return binary(false, output), fmt.Errorf("%w: %s", ErrUntested, output)
	case result.ExitCode == exitBroken && !options.Official:
		return Score{}, errors.New(output)
	case result.ExitCode != exitPassed && output == "":
		output = fmt.Sprintf("exited with code %d before the tests ended", result.ExitCode)
	}
	return binary(result.ExitCode == exitPassed, output), nil
}

// arePlain reports whether tests are sure to run an assertion, never exit, and hold no test that they
// might leave unrun. Such tests need no watching, which is slower.
func arePlain(tests string) bool {
	if strings.Contains(tests, "__main__") || strings.Contains(tests, "exit(") || strings.Contains(tests, "SystemExit") {
		return false
	}
	var asserts, inCheck bool
	var indent string
	calledCheck := strings.Contains(tests, "\ncheck(")
	for line := range strings.Lines(tests) {
		text := strings.TrimLeft(line, " \t")
		lead := line[:len(line)-len(text)]
		switch text = strings.TrimSpace(text); {
		case text == "" || text[0] == '#':
			continue
		case hasPrefix(text, "def test", "async def ", "class ", "return", "yield") || strings.Contains(text, `"""`) || strings.Contains(text, "'''"):
			return false
		case lead == "":
			inCheck, indent = calledCheck && strings.HasPrefix(text, "def check("), ""
		case inCheck && indent == "":
			indent = lead
		}
		if lead == indent && strings.HasPrefix(text, "assert ") && !hasPrefix(text, "assert (", "assert True", `assert "`) && strings.Contains(text, "(") {
			asserts = true
		}
	}
	return asserts
}

func hasPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func lastBytes(text string, n int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-n):], "")
}
