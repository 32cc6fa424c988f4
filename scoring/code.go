package scoring

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/runner"
)

// maxGraderOutput is how many bytes of a grader's words are kept.
const maxGraderOutput = 8 << 10

// ErrUntested says that a task's tests ended, or would, without a check having run. The completion
// may be why, as when the tests loop over what it returns: grading the reference tells.
var ErrUntested = errors.New("no test ran")

// Code grades a completion of a task with a Function or Cases, in a sandbox that has Warm loaded.
// A runner.BrokenError error is the completion's doing.
func Code(ctx context.Context, sandbox *runner.Sandbox, task *datasets.Task, completion string, options Options) (Score, error) {
	if task.Cases != nil {
		return gradeCases(ctx, sandbox, task.Cases, completion, options)
	}
	return gradeFunction(ctx, sandbox, task.Function, completion, options)
}

func gradeFunction(ctx context.Context, sandbox *runner.Sandbox, task *datasets.Function, completion string, options Options) (Score, error) {
	code := extractCode(completion, task.EntryPoint)
	candidate := request{
		Role: "candidate", Seed: options.Seed, Workdir: workdir, EntryPoint: task.EntryPoint,
		Prefix: task.Prefix, Code: code, Whole: isWhole(code, task.EntryPoint),
	}
	program := runner.Program{Timeout: options.Timeout, MaxOutput: maxGraderOutput}
	if options.Official {
		candidate.Role, candidate.Tests, candidate.Plain = "official", task.Tests, arePlain(task.Tests)
	} else {
		program.Tests = request{
			Role: "judge", Seed: options.Seed, EntryPoint: task.EntryPoint, Prefix: task.Prefix, Tests: task.Tests, Plain: arePlain(task.Tests),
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

// gradeCases runs the program once for each case, and stops at the first that fails. The expected
// outputs stay on the host.
func gradeCases(ctx context.Context, sandbox *runner.Sandbox, task *datasets.Cases, completion string, options Options) (Score, error) {
	input := request{Role: "program", Seed: options.Seed, Workdir: workdir, EntryPoint: task.EntryPoint, Code: extractCode(completion, task.EntryPoint)}
	matches := sameText
	if task.EntryPoint != "" {
		input.Role, matches = "function", sameJSON
	}
	program := runner.Program{Input: input.encode(), Timeout: options.Timeout}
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
			return Failed("timeout", which+"timed out after "+options.Timeout.String()), nil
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

func lastBytes(text string, n int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-n):], "")
}
