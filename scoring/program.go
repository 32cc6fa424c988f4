package scoring

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/fence"
	"github.com/reprise/reprise/internal/splice"
	"github.com/reprise/reprise/runner"
)

const (
	// programDir is where a program is built. Any user of an image may write to its parent.
	programDir = "/var/tmp/reprise"
	// compileTimeout is the most that either evaluator gives a compiler, beside the time to build libraries.
	compileTimeout = time.Minute
	// maxProgram bounds a reply without its reasoning.
	maxProgram = 1 << 20
)

// libraryFiles stand in for the libraries that the benchmarks' prompts and tests import, and that few images have.
//
//go:embed libraries
var libraryFiles embed.FS

// programGrader compiles the function in a reply together with its tests, and runs them.
func programGrader(task *datasets.Task, options Options) *Grader {
	program := task.Program
	if program == nil {
		return nil
	}
	tools, syntax := toolchains[program.Evaluator][program.Language], splice.Syntaxes()[program.Language]
	return &Grader{
		Name: oneProcess,
		Needs: Needs{
			Sandbox: Fresh, Requires: tools.requirements(program.Prefix + task.Reference + program.Tests),
			Setup: tools.setupScript(), SetupName: string(program.Evaluator) + "-" + program.Language,
		},
		Instruct: func(prompt string) string {
			return "Complete this " + syntax.Name + " function, and keep its signature. " + codeInstruction + "\n\n" + fence.Wrap(syntax.Tags[0], prompt)
		},
		Grade: func(ctx context.Context, attempt *Attempt) (Score, error) {
			function, err := splice.NewTask(syntax, program.Prefix, program.Tests, program.Stop)
			if err != nil {
				return Score{}, err
			}
			score, err := tools.grade(ctx, function, attempt, options.Multiplier.Scale(compileTimeout), cmp.Or(options.Timeout, task.Timeout))
			if err == nil && options.Fraction {
				score.Scores["tests_passed"] = score.Reward // The program is one test.
			}
			return score, err
		},
	}
}

// writeFile returns a command for sh that writes text to a file.
func writeFile(name, text string) string {
	return "cat >" + name + " <<'END_OF_FILE'\n" + text + "\nEND_OF_FILE\n"
}

// setupScript always succeeds, and leaves it to the requirements to name what is missing.
func (t *toolchain) setupScript() string {
	script := "mkdir -p " + programDir + " && cd " + programDir + " || exit\n"
	for _, name := range t.files {
		text, _ := libraryFiles.ReadFile("libraries/" + name)
		script += "mkdir -p " + path.Dir(name) + "\n" + writeFile(name, string(text))
	}
	return script + t.setup + "\ntrue"
}

// requirements returns what a task needs whose own code is given.
func (t *toolchain) requirements(code string) []Requirement {
	probe := "cd " + programDir + " || exit\n" + writeFile(t.file, t.sample) + "(" + cmp.Or(t.compile, ":") + ") && " + t.run
	required := []Requirement{{Name: t.tools, Probe: probe}}
	for _, library := range t.libraries {
		if library.uses.MatchString(code) {
			required = append(required, library.Requirement)
		}
	}
	return required
}

// assemble returns the program for a reply, and the mark that it prints when its tests have ended. The
// mark is a digest of the reply, so the reply cannot spell it out.
func (t *toolchain) assemble(function *splice.Task, reply string) (program, mark string) {
	code, isWhole := function.Code(reply)
	mark = fmt.Sprintf("end-%.12x", sha256.Sum256([]byte(reply)))
	tests := function.Tests(strings.Replace(t.proof, "MARK", mark, 1))
	if t.finish != nil {
		return t.finish(code, tests, isWhole), mark
	}
	return code + tests, mark
}

func (t *toolchain) grade(ctx context.Context, function *splice.Task, attempt *Attempt, toCompile, timeout time.Duration) (Score, error) {
	reply := WithoutReasoning(attempt.Reply)
	if len(reply) > maxProgram {
		return binary(false, fmt.Sprintf("the answer has %d bytes, and the limit is %d", len(reply), maxProgram)), nil
	}
	program, mark := t.assemble(function, reply)
	return attempt.InSandbox(ctx, func(sandbox *runner.Sandbox) (Score, error) {
		cell, err := sandbox.Policy(ctx)
		if err != nil {
			return Score{}, err
		}
		built, err := cell.Exec(ctx, shell("cat >"+t.file+" && { "+cmp.Or(t.compile, ":")+"; }", program, toCompile))
		if err != nil {
			return Score{}, err
		}
		if built.TimedOut {
			return Failed("timeout", "the compiler timed out after "+toCompile.String()), nil
		} else if built.ExitCode != 0 {
			return t.compileScore(ctx, attempt, built, program)
		}
		ran, err := cell.Exec(ctx, shell(t.run, "", timeout))
		return t.runScore(ran, mark, timeout), err
	})
}

func shell(script, input string, timeout time.Duration) runner.Command {
	return runner.Command{Argv: []string{"/bin/sh", "-c", script}, Dir: programDir, Stdin: []byte(input), Timeout: timeout, MaxOutput: maxGraderOutput, Split: true}
}

// compileScore is for a program that was not built. That is an error if it uses a library that the
// evaluator has and the image lacks.
func (t *toolchain) compileScore(ctx context.Context, attempt *Attempt, built runner.Result, program string) (Score, error) {
	for _, library := range t.libraries {
		if !library.uses.MatchString(program) {
			continue
		}
		if has, err := attempt.Has(ctx, library.Requirement); err != nil || !has {
			return Score{}, cmp.Or(err, errors.New("the answer uses "+library.Name+", which the image lacks"))
		}
	}
	return binary(false, "the program does not compile\n"+built.Stdout.Text()+built.Stderr.Text()), nil
}

func (t *toolchain) runScore(ran runner.Result, mark string, timeout time.Duration) Score {
	output := ran.Stdout.Text() + ran.Stderr.Text()
	ended := strings.Contains(output, mark)
	output = strings.Replace(output, mark+"\n", "", 1)
	switch {
	case ran.TimedOut:
		return Failed("timeout", "timed out after "+timeout.String())
	case ran.ExitCode != 0:
		return binary(false, fmt.Sprintf("exit code %d\n%s", ran.ExitCode, output))
	case !ended:
		return binary(false, "exited with code 0 before the tests ended\n"+output)
	}
	return binary(t.failure == nil || !t.failure.MatchString(output), output)
}
