package sandboxfusion

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

//go:embed script.py
var warm string

const (
	workdir = "/workspace"
	// maxOutput is how much of each stream an answer has, and maxRecorded how much of the input and
	// of the output the tables keep.
	maxOutput, maxRecorded = 8 << 20, 32 << 10

	compileTool, runTool     = "compile", "run"
	exitNotFound, exitKilled = 127, 137
)

// program is one request as an episode. It is that episode's policy, which calls the tool "compile"
// if the language has a compiler, and then the tool "run". It also carries out those tools, and
// grades by the last exit code.
//
// The tools write into answer what a step has no columns for: both streams whole, and the fetched
// files. When the episode loses its sandbox it calls them again, and they overwrite that.
type program struct {
	*RunCodeRequest
	lang language
	// files holds the request's files, decoded, by their absolute paths.
	files  map[string][]byte
	redact func(string) string

	answer RunCodeResponse
	// last is the result of the latest tool, and missingTool is set if the image lacks its command.
	last        runner.Result
	missingTool error
}

func (p *program) recipe() *episodes.Recipe {
	recipe := &episodes.Recipe{Environment: &runner.Environment{Workdir: workdir}, Tools: []episodes.Tool{
		{Tool: policy.Tool{Name: compileTool}, Timeout: timeout(p.CompileTimeout), Run: p.compile},
		{Tool: policy.Tool{Name: runTool}, Timeout: timeout(p.RunTimeout), Run: p.run},
	}}
	recipe.Prompt, recipe.Graders = "Run a program in "+p.Language+".", []*scoring.Grader{{Name: "exit_code", Grade: p.grade}}
	if p.Language == python {
		recipe.Environment.Warm = warm
	}
	return recipe
}

// next returns the turn with the given number. After a failed compilation that is an empty reply.
func (p *program) next(number int) policy.Turn {
	call := policy.Call{Tool: runTool, Arguments: "{}"}
	if number == 0 {
		arguments, _ := json.Marshal(map[string]string{"code": p.Code, "stdin": p.excerpt(p.Stdin)})
		call.Arguments = string(arguments)
		if p.lang.compile != "" {
			call.Tool = compileTool
		}
	} else if !p.succeeded() {
		return policy.Turn{}
	}
	return policy.Turn{Calls: []policy.Call{call}, Last: call.Tool == runTool}
}

func (p *program) succeeded() bool { return !p.last.TimedOut && p.last.ExitCode == 0 }

func (p *program) grade(context.Context, *scoring.Attempt) (scoring.Score, error) {
	switch {
	case p.succeeded():
		return scoring.Score{Reward: 1}, nil
	case p.last.TimedOut:
		return scoring.Score{StopReason: "timeout"}, nil
	}
	return scoring.Score{}, p.missingTool
}

func (p *program) compile(ctx context.Context, box *episodes.Box, _ map[string]string, timeout time.Duration) (episodes.Observation, error) {
	if err := p.putFiles(ctx, box); err != nil {
		return episodes.Observation{}, err
	}
	err := p.shell(ctx, box, p.lang.compile, 0, runner.Command{Timeout: timeout})
	if err == nil && !p.succeeded() {
		err = p.fetch(ctx, box)
	}
	return p.observe(&p.answer.CompileResult, err)
}

func (p *program) run(ctx context.Context, box *episodes.Box, _ map[string]string, timeout time.Duration) (seen episodes.Observation, err error) {
	if p.lang.compile == "" {
		if err := p.putFiles(ctx, box); err != nil {
			return seen, err
		}
	}
	memory := max(p.MemoryLimitMB, 0) << 20
	if p.lang.reserves {
		memory = 0
	}
	if p.Language == python {
		err = p.script(ctx, box, memory, timeout)
	} else {
		err = p.shell(ctx, box, p.lang.run, memory, runner.Command{Stdin: []byte(p.Stdin), Timeout: timeout})
	}
	if err == nil {
		err = p.fetch(ctx, box)
	}
	return p.observe(&p.answer.RunResult, err)
}

// observe puts the last result into the answer, and returns it as a step. A program that broke its
// sandbox, as by using up the memory, counts as killed.
func (p *program) observe(into **CommandResult, err error) (episodes.Observation, error) {
	broken, isBroken := errors.AsType[runner.BrokenError](err)
	if err != nil && !isBroken {
		return episodes.Observation{}, err
	}
	ran := p.last
	result := &CommandResult{Status: "Finished", ExecutionTime: ran.Charged.Seconds(), ReturnCode: &ran.ExitCode, Stdout: ran.Stdout.Text(), Stderr: ran.Stderr.Text()}
	if ran.TimedOut {
		result.Status, result.ReturnCode = "TimeLimitExceeded", nil
	} else if isBroken {
		ran.ExitCode, result.Stderr = exitKilled, result.Stderr+"\n"+broken.Error()
	}
	*into = result
	size := ran.Stdout.Bytes + ran.Stderr.Bytes
	return episodes.Observation{
		Output: p.excerpt(result.Stdout + result.Stderr), Bytes: size, Truncated: size > maxRecorded,
		ExitCode: ran.ExitCode, TimedOut: ran.TimedOut, Charged: ran.Charged,
	}, err
}

// excerpt returns the start of a text, for the tables. It redacts first, since half a secret matches no pattern.
func (p *program) excerpt(text string) string {
	text = p.redact(text)
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxRecorded)], ""))
}

// script runs Python in a fork of the warm interpreter. A memory above zero limits its address space.
func (p *program) script(ctx context.Context, box *episodes.Box, memory int64, timeout time.Duration) (err error) {
	// A file beside the script hides a module of its name, even one that is loaded already.
	var shadowed []string
	for name := range p.files {
		if module, ok := strings.CutSuffix(name, ".py"); ok && path.Dir(module) == workdir {
			shadowed = append(shadowed, path.Base(module))
		}
	}
	input, _ := json.Marshal(map[string]any{"path": absolute(p.lang.file), "code": p.Code, "memory": memory, "shadowed": shadowed})
	p.last, err = box.Python(ctx, runner.Program{Input: input, Stdin: []byte(p.Stdin), Timeout: timeout, MaxOutput: maxOutput})
	return err
}

// shell runs one of the language's commands. A memory above zero limits its address space.
func (p *program) shell(ctx context.Context, box *episodes.Box, line string, memory int64, command runner.Command) error {
	cell, err := box.Policy(ctx)
	if err != nil {
		return err
	}
	text := "exec " + line
	if memory > 0 {
		text = fmt.Sprintf("ulimit -v %d; %s", memory>>10, text)
	}
	command.Argv, command.User, command.Split, command.MaxOutput = []string{"/bin/sh", "-c", text}, "root", true, maxOutput
	p.last, err = cell.Exec(ctx, command)
	if tool, _, _ := strings.Cut(line, " "); err == nil && p.last.ExitCode == exitNotFound && !strings.Contains(tool, "/") {
		found, err := cell.Exec(ctx, runner.Command{Argv: []string{"/bin/sh", "-c", "command -v " + tool}, User: "root"})
		if err == nil && found.ExitCode != 0 {
			p.missingTool = fmt.Errorf("the image has no %s: serve with an --image that does", tool)
		}
	}
	return err
}
