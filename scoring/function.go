package scoring

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/fence"
	"github.com/reprise/reprise/runner"
)

// maxGraderOutput is how many bytes of a grader's words are kept.
const maxGraderOutput = 8 << 10

// linkTime is added to the time limit of isolated code that keeps within that limit in one process.
const linkTime = 3 * time.Minute

// The gradings of a function, beside oneProcess.
const (
	isolated = "isolated"
	official = "official"
)

// codeInstruction asks for code in the form that wanted.extract reads best.
const codeInstruction = "Reply with all of the code, imports included, in one fenced block."

// ErrUntested says that a task's tests ended, or would, without a check having run, or stopped at what
// cannot be done apart from the candidate. The completion may be why, as when the tests loop over what
// it returns: grading the reference tells. The Score beside it is the policy's if so.
var ErrUntested = errors.New("no test ran")

// functionGrader runs a test program against the function in a reply.
func functionGrader(task *datasets.Task, options Options) *Grader {
	function := task.Function
	if function == nil || function.Inputs != nil {
		return nil
	}
	options.Timeout = cmp.Or(options.Timeout, task.Timeout)
	read := readFunctionTask(task)
	read.fraction = options.Fraction
	grader := &Grader{Name: isolated, Instruct: instructFunction(function), Needs: Needs{
		Sandbox: Python, Requires: pythonRequirements(slices.Concat(read.prefix.modules, read.tests.modules, function.Modules)),
		Wants: pythonRequirements(function.Likely),
	}}
	switch {
	case options.Official:
		grader.Name = official
	case function.OneProcess || read.needsOneProcess():
		grader.Name = oneProcess
	}
	if function.Offered != nil {
		grader.Needs.Memory = evaluatorMemory
	}
	grader.Grade = func(ctx context.Context, attempt *Attempt) (Score, error) {
		if grader.Name == isolated && attempt.Rules.OneProcess {
			return read.grade(ctx, attempt, oneProcess, options.Timeout)
		}
		return read.gradeByRules(ctx, attempt, grader.Name, options.Timeout)
	}
	if function.BaseTests != "" {
		scoreBase(grader, task, options)
	}
	grader.offer(function.Offered)
	return grader.counting(options)
}

// instructFunction returns the Instruct of a grader of functions.
func instructFunction(function *datasets.Function) func(prompt string) string {
	return func(prompt string) string {
		isCode := strings.TrimSpace(function.Prefix) == strings.TrimSpace(prompt)
		switch {
		case function.Instruction != "" && isCode:
			return function.Instruction + "\n" + fence.Wrap("python", strings.TrimSpace(prompt))
		case function.Instruction != "":
			return function.Instruction + "\n" + prompt
		case isCode:
			return "Complete this Python function. " + codeInstruction + "\n\n" + fence.Wrap("python", prompt)
		case function.EntryPoint != "":
			return prompt + "\n\nWrite Python code that defines `" + function.EntryPoint + "`. " + codeInstruction
		}
		return prompt + "\n\nWrite the solution in Python. " + codeInstruction
	}
}

// scoreBase has a grader give the named score "base", by running the task's BaseTests for code that fails its Tests.
func scoreBase(grader *Grader, task *datasets.Task, options Options) {
	function, base := *task.Function, *task
	base.Function, function.Tests, function.BaseTests, options.Fraction = &function, function.BaseTests, "", false
	grade := functionGrader(&base, options).Grade
	grader.then(func(ctx context.Context, attempt *Attempt, score Score) (_ Score, err error) {
		first := score
		if score.Reward < 1 {
			first, err = grade(ctx, attempt)
		}
		score.Scores["base"] = first.Reward
		return score, err
	})
}

// grade runs the tests once.
func (t *functionTask) grade(ctx context.Context, attempt *Attempt, grading string, timeout time.Duration) (Score, error) {
	program := t.program(grading, wantedOf(t.Function).extract(attempt.Reply), attempt.Seed)
	program.Timeout, program.MaxOutput = timeout, maxGraderOutput
	return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
		result, err := sandbox.Python(ctx, program)
		if score, broken := policyBroke(err); broken && grading == isolated && score.StopReason == "out_of_memory" {
			score.Findings = []Finding{{Rule: Apart, Routine: true, Detail: "the copies of values for the other process take memory"}}
			return score, nil
		} else if err != nil {
			return Score{}, err
		}
		return functionScore(result, grading, timeout)
	})
}

// gradeByRules is grade, with what follows when isolation may have changed the verdict.
func (t *functionTask) gradeByRules(ctx context.Context, attempt *Attempt, grading string, timeout time.Duration) (Score, error) {
	score, err := t.grade(ctx, attempt, grading, timeout)
	switch {
	case grading != isolated || err != nil || score.Reward >= 1:
		return score, err
	case len(score.Findings) > 0 && score.StopReason == "timeout" && !attempt.Calibrating:
		if attempt.Uncalibrated {
			return Score{}, ErrGuarded
		}
		return t.forgiveLink(ctx, attempt, score, timeout)
	case len(score.Findings) == 0 && t.reference != "" && !isPure(t.Prefix+"\n"+t.reference):
		score.Findings = []Finding{{Rule: Apart, Routine: true, Detail: "the reference solution may change its process for the tests"}}
	}
	return score, nil
}

// forgiveLink is for isolated code that timed out, as the link to the tests may have taken the time. One
// process, whose verdict can be forged, only shows whether it did.
func (t *functionTask) forgiveLink(ctx context.Context, attempt *Attempt, timedOut Score, timeout time.Duration) (Score, error) {
	together, err := t.grade(ctx, attempt, oneProcess, timeout)
	if err != nil && !errors.Is(err, ErrUntested) {
		return together, err
	}
	if together.Reward == 0 {
		return timedOut, nil
	}
	return t.grade(ctx, attempt, isolated, timeout+linkTime)
}

// program returns the requests that grade code.
func (t *functionTask) program(grading, code string, seed int64) runner.Program {
	candidate := request{
		Role: "candidate", Seed: seed, Workdir: workdir, EntryPoint: t.EntryPoint,
		Prefix: t.Prefix, Code: code, Whole: isWhole(code, t.EntryPoint),
	}
	if grading != isolated {
		candidate.Role, candidate.Tests, candidate.Plain = grading, t.Tests, arePlain(t.Tests)
		if candidate.Suite, candidate.Fraction = t.Suite, t.fraction; t.Suite != "" {
			candidate.Role = "suite"
		}
		return runner.Program{Input: candidate.encode()}
	}
	judge := request{
		Role: "judge", Seed: seed, EntryPoint: t.EntryPoint, Prefix: t.Prefix, Tests: t.Tests, Plain: arePlain(t.Tests), Classes: t.asked,
		Fraction: t.fraction,
	}
	completion := readSource(code)
	for name, definition := range completion.defined {
		if name != t.EntryPoint && definition != t.prefix.defined[name] && t.mayUse(name) {
			judge.Redefined = append(judge.Redefined, name)
		}
	}
	slices.Sort(judge.Redefined)
	judge.Divide = len(judge.Redefined)+len(t.asked)+len(t.prefix.classes) > 0
	for name := range t.prefix.defined {
		isVariable := t.prefix.assigned[name]
		judge.Variables = judge.Variables || isVariable && t.tests.uses[name]
		judge.Divide = judge.Divide || name != t.EntryPoint && (isVariable || t.tests.uses[name])
	}
	// In one process, the candidate could use what the tests import.
	for _, line := range t.tests.imports {
		if slices.ContainsFunc(line.tokens, func(name string) bool { return completion.lacks(name) && !t.prefix.uses[name] }) {
			candidate.Imports = append(candidate.Imports, line.text)
		}
	}
	return runner.Program{Input: candidate.encode(), Tests: judge.encode()}
}

// mayUse reports whether the tests may depend on a name that they do not define.
func (t *functionTask) mayUse(name string) bool {
	return t.tests.uses[name] && !t.tests.defines(name) && !t.tests.assigned[name] || slices.Contains(t.prefix.classes, name)
}

// functionScore reads how the process that ran the tests ended.
func functionScore(result runner.Result, grading string, timeout time.Duration) (score Score, err error) {
	output, apart := cutNotes(result.Stdout.Text() + result.Stderr.Text())
	output, ended := strings.CutSuffix(output, endMark)
	switch code := result.ExitCode; {
	case result.TimedOut:
		score = Failed("timeout", fmt.Sprintf("timed out after %s", timeout))
	case grading != isolated && !ended, output == "" && code != exitPassed:
		score = binary(false, cmp.Or(output, fmt.Sprintf("exited with code %d before the tests ended", code)))
	case code == exitPartly:
		score = partly(output, true)
	case code == exitOutOfMemory:
		score = Failed("out_of_memory", output)
	case code == exitUntested:
		score, err = binary(false, output), fmt.Errorf("%w: %s", ErrUntested, output)
	case code == exitBroken:
		return Score{}, errors.New(output)
	default:
		score = binary(code == exitPassed, output)
	}
	if apart != "" && grading == isolated {
		score.Findings = []Finding{{Rule: Apart, Routine: true, Detail: apart}}
	}
	return score, err
}

// cutNotes returns the judge's output without the lines that start with apartMark, and what the first says.
func cutNotes(output string) (rest, note string) {
	for {
		before, after, found := strings.Cut(output, apartMark)
		if !found {
			return output, note
		}
		line, after, _ := strings.Cut(after, "\n")
		output, note = before+after, cmp.Or(note, line)
	}
}

func lastBytes(text string, n int) string {
	return strings.ToValidUTF8(text[max(0, len(text)-n):], "")
}
