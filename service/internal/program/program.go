// Package program compiles and runs one source file in a sandbox of its own.
package program

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/reprise/reprise/runner"
)

//go:embed script.py
var warm string

const (
	workdir = "/workspace"
	// maxOutput is how much of each stream is kept.
	maxOutput = 8 << 20
	// sandboxTries is how many sandboxes a request may lose to the harness.
	sandboxTries = 3

	exitNotFound, exitKilled = 127, 137
)

// Request is a program and all that it is given. Its paths are the sandbox's, from the workdir on.
type Request struct {
	Language, Code, Stdin      string
	CompileTimeout, RunTimeout time.Duration
	// Memory, if above zero, limits the address space of the run, in bytes.
	Memory int64
	Files  map[string][]byte
	Fetch  []string
}

// Stage is how the compiler, or the program, ended.
type Stage struct {
	runner.Result
	StartedAt time.Time
	// Broken is set if it made the sandbox useless.
	Broken runner.BrokenError
}

// Succeeded is true also of a stage that there was no need of.
func (s *Stage) Succeeded() bool { return s == nil || !s.TimedOut && s.ExitCode == 0 }

// Outcome is what came of a Request. Run is nil if the program did not compile.
type Outcome struct {
	Compile, Run *Stage
	Files        map[string][]byte
	// Note says which of the files to fetch were too large.
	Note string

	Snapshot *runner.Snapshot
	Restore  time.Duration
}

// Runner runs programs from one image. It is safe for concurrent use.
type Runner struct {
	Sandboxes *runner.Runner
	Image     string
	Limits    runner.Limits
}

// Run returns an error only for a fault of the harness, or an image without the language's tools.
func (r *Runner) Run(ctx context.Context, request Request) (outcome Outcome, err error) {
	env := runner.Environment{Image: r.Image, Limits: r.Limits, Workdir: workdir}
	if request.Language == python {
		env.Warm = warm
	}
	for range sandboxTries {
		outcome = Outcome{}
		if outcome.Snapshot, err = r.Sandboxes.Prepare(ctx, env); err != nil {
			return outcome, fmt.Errorf("building the environment: %w", err)
		}
		began := time.Now()
		var sandbox *runner.Sandbox
		if sandbox, err = outcome.Snapshot.Restore(ctx); err != nil {
			continue
		}
		outcome.Restore = time.Since(began)
		err = outcome.play(ctx, sandbox, request)
		_ = sandbox.Close() // A failure to clean up changes no outcome.
		if !errors.Is(err, runner.ErrKilled) {
			break
		}
	}
	return outcome, err
}

func (o *Outcome) play(ctx context.Context, sandbox *runner.Sandbox, request Request) (err error) {
	lang := languages[request.Language]
	if err := putFiles(ctx, sandbox, request, lang); err != nil {
		return fmt.Errorf("writing the files: %w", err)
	}
	if lang.compile != "" {
		o.Compile, err = shell(ctx, sandbox, lang.compile, 0, runner.Command{Timeout: request.CompileTimeout})
	}
	switch {
	case err != nil || !o.Compile.Succeeded():
	case request.Language == python:
		o.Run, err = script(ctx, sandbox, request)
	default:
		if lang.reserves {
			request.Memory = 0
		}
		o.Run, err = shell(ctx, sandbox, lang.run, request.Memory, runner.Command{Stdin: []byte(request.Stdin), Timeout: request.RunTimeout})
	}
	if err != nil || o.Last().Broken != "" {
		return err
	}
	return o.fetch(ctx, sandbox, request.Fetch)
}

// Last returns the stage that ran last, if any did.
func (o *Outcome) Last() *Stage {
	if o.Run != nil {
		return o.Run
	}
	return o.Compile
}

func stage(run func() (runner.Result, error)) (s *Stage, err error) {
	s = &Stage{StartedAt: time.Now().UTC()}
	if s.Result, err = run(); errors.As(err, &s.Broken) {
		s.ExitCode, err = exitKilled, nil
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

func script(ctx context.Context, sandbox *runner.Sandbox, request Request) (*Stage, error) {
	// A file beside the script hides a module of its name, even one that is loaded already.
	var shadowed []string
	for name := range request.Files {
		if module, ok := strings.CutSuffix(inside(name), ".py"); ok && path.Dir(module) == workdir {
			shadowed = append(shadowed, path.Base(module))
		}
	}
	input, err := json.Marshal(map[string]any{
		"path": inside(languages[python].file), "code": request.Code, "memory": request.Memory, "shadowed": shadowed,
	})
	if err != nil {
		return nil, err
	}
	return stage(func() (runner.Result, error) {
		return sandbox.Python(ctx, runner.Program{Input: input, Stdin: []byte(request.Stdin), Timeout: request.RunTimeout, MaxOutput: maxOutput})
	})
}

// shell runs one of a language's commands.
func shell(ctx context.Context, sandbox *runner.Sandbox, line string, memory int64, command runner.Command) (*Stage, error) {
	cell, err := sandbox.Policy(ctx)
	if err != nil {
		return nil, err
	}
	text := "exec " + line
	if memory > 0 {
		text = fmt.Sprintf("ulimit -v %d; %s", memory>>10, text)
	}
	command.Argv, command.User, command.Split, command.MaxOutput = []string{"/bin/sh", "-c", text}, "root", true, maxOutput
	s, err := stage(func() (runner.Result, error) { return cell.Exec(ctx, command) })
	if tool, _, _ := strings.Cut(line, " "); err == nil && s.ExitCode == exitNotFound && !strings.Contains(tool, "/") {
		found, err := cell.Exec(ctx, runner.Command{Argv: []string{"/bin/sh", "-c", "command -v " + tool}, User: "root"})
		if err == nil && found.ExitCode != 0 {
			return nil, fmt.Errorf("the image has no %s: serve with an --image that does", tool)
		}
	}
	return s, err
}
