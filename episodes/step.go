package episodes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

const (
	// defaultStepTimeout limits a step where neither the run nor the dataset does.
	defaultStepTimeout = 10 * time.Minute
	maxCommand         = 1 << 20
	maxPath            = 4096
	maxContent         = 16 << 20
)

// carryOut makes steps of the calls of the latest turn that have no result yet.
func (ep *episode) carryOut(ctx context.Context) error {
	number := len(ep.Turns) - 1
	if number < 0 {
		return nil
	}
	turn := &ep.Turns[number]
	if len(turn.Calls) == 0 && (len(ep.Steps) == 0 || ep.Steps[len(ep.Steps)-1].Turn != number) {
		step := ep.newStep(number)
		ep.Steps = append(ep.Steps, step)
		return ep.auditStep(&step, "reply", turn.Message, nil, "")
	}
	for i := range turn.Calls {
		call := &turn.Calls[i]
		if call.Result != nil {
			continue
		}
		if i > 0 && ep.outOfSteps() != "" {
			return nil
		}
		step := ep.newStep(number)
		step.ToolCallID, step.Tool, step.Arguments = call.ID, call.Tool, call.Arguments
		err := ep.perform(ctx, &step)
		if err == nil || errors.As(err, new(runner.BrokenError)) {
			call.Result = step.result()
			ep.Steps = append(ep.Steps, step)
		}
		if err == nil {
			err = ep.checkpoint(ctx, checkpointSteps)
		}
		if err == nil {
			err = ep.saveEffects(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ran is false for a reply, and for a call that was answered without being carried out.
func (s *Step) ran() bool { return s.ExitCode != nil || s.TimedOut }

func (s *Step) result() *policy.Result {
	return &policy.Result{Output: s.Output, ExitCode: s.ExitCode, TimedOut: s.TimedOut}
}

// newStep starts the next step's row. If it is its turn's first, it carries the turn.
func (ep *episode) newStep(number int) Step {
	turn := &ep.Turns[number]
	step := Step{EpisodeID: ep.row.EpisodeID, Step: len(ep.Steps), Turn: number, PolicyVersion: turn.Version, Model: turn.Model, StartedAt: time.Now().UTC()}
	if len(ep.Steps) == 0 || ep.Steps[len(ep.Steps)-1].Turn != number {
		step.Prompt, step.Message, step.Reasoning, step.FinishReason = string(turn.Prompt), turn.Message, turn.Reasoning, turn.FinishReason
		step.InputTokens, step.OutputTokens = turn.InputTokens, turn.OutputTokens
		step.PromptTokenIDs, step.CompletionTokenIDs, step.Logprobs = turn.PromptTokenIDs, turn.CompletionTokenIDs, turn.Logprobs
	}
	return step
}

// perform carries out a step's call and fills in what came of it. A call that is malformed, too late
// or not approved is answered without running anything.
func (ep *episode) perform(ctx context.Context, step *Step) error {
	say := func(text string) { step.Output, step.OutputBytes = text, int64(len(text)) }
	action, err := ep.parse(step)
	left, _ := ep.timeLeft()
	if err == nil && left <= 0 {
		err = errors.New("the time is up")
	}
	if err != nil {
		say("error: " + err.Error())
		return ep.auditStep(step, "action", step.Arguments, step.Output, "")
	}
	approval, allowed, err := ep.approve(ctx, step.Step, action)
	if err != nil {
		return err
	}
	if !allowed {
		say("error: this action needs a person's approval, and it was " + approval)
		return ep.auditStep(step, "action", step.Arguments, "not run", approval)
	}
	if err := ep.openBox(ctx); err != nil {
		return err
	}
	if err := ep.auditStep(step, "action", step.Arguments, nil, approval); err != nil {
		return err
	}
	ep.setStep(&step.Step)
	defer ep.setStep(nil)
	defer ep.engine.pace.enter(ctx, stepHold)()
	began := time.Now()
	result, err := ep.execute(ctx, action, left)
	since(&step.DurationMS, began)
	ep.row.ExecMS += step.DurationMS
	ep.SandboxTime += result.Charged
	step.Output, step.OutputBytes, step.Truncated = result.Stdout.Text(), result.Stdout.Bytes, result.Stdout.Truncated()
	if step.TimedOut = result.TimedOut; err == nil && !result.TimedOut {
		step.ExitCode = &result.ExitCode
	}
	outcome := map[string]any{"exit_code": step.ExitCode, "timed_out": step.TimedOut, "output_bytes": step.OutputBytes}
	return cmp.Or(ep.auditStep(step, "result", nil, outcome, approval), err)
}

// action is a well-formed call.
type action struct {
	tool                   string
	command, path, content string
}

// String is what approval patterns are matched against, and what a person is asked about.
func (a action) String() string {
	if a.tool == policy.Bash {
		return a.command
	}
	return strings.TrimSpace(a.tool + " " + a.path)
}

// parse returns an error that is meant for the policy to read.
func (ep *episode) parse(step *Step) (action, error) {
	a := action{tool: step.Tool}
	type field struct {
		name  string
		into  *string
		limit int
	}
	var fields []field
	switch {
	case ep.job.Task.Interactive == nil:
		return a, errors.New("this task has no tools; reply with the answer")
	case a.tool == policy.Bash:
		fields = []field{{"command", &a.command, maxCommand}}
	case a.tool == policy.ReadFile:
		fields = []field{{"path", &a.path, maxPath}}
	case a.tool == policy.WriteFile:
		fields = []field{{"path", &a.path, maxPath}, {"content", &a.content, maxContent}}
	case a.tool == policy.Solve:
		return a, nil
	default:
		return a, fmt.Errorf("there is no tool %.100q; the tools are bash, read_file and write_file", a.tool)
	}
	var arguments map[string]any
	if err := json.Unmarshal([]byte(step.Arguments), &arguments); err != nil {
		return a, fmt.Errorf("the arguments of %s are not a JSON object: %w", a.tool, err)
	}
	for _, f := range fields {
		value, ok := arguments[f.name].(string)
		switch {
		case !ok:
			return a, fmt.Errorf("%s needs the argument %q, a string", a.tool, f.name)
		case len(value) > f.limit:
			return a, fmt.Errorf("%q is longer than the limit of %d bytes", f.name, f.limit)
		case f.name != "content" && strings.Contains(value, "\x00"):
			return a, fmt.Errorf("%q holds a NUL character", f.name)
		}
		*f.into = value
	}
	return a, nil
}

// execute runs an action for at most the step's limit, and at most left.
func (ep *episode) execute(ctx context.Context, a action, left time.Duration) (result runner.Result, err error) {
	b := ep.box
	limit := min(left, cmp.Or(ep.job.Settings.Timeout, ep.job.Task.Timeout, defaultStepTimeout))
	switch a.tool {
	case policy.Bash:
		result, err = b.policy.Shell(ctx, a.command, b.env, limit)
	case policy.ReadFile:
		result, err = b.policy.Exec(ctx, runner.Command{Argv: []string{"cat", "--", a.path}, Timeout: limit})
	case policy.WriteFile:
		argv := []string{"sh", "-c", `mkdir -p -- "$(dirname -- "$1")" && cat >"$1"`, "write_file", a.path}
		result, err = b.policy.Exec(ctx, runner.Command{Argv: argv, Stdin: []byte(a.content), Timeout: limit})
	case policy.Solve: // It stands for a whole attempt, so the default for one step does not bind it.
		result, err = ep.solve(ctx, min(left, cmp.Or(ep.job.Settings.Timeout, time.Hour)))
	}
	return result, sandboxFault("running a step", err)
}

func (ep *episode) solve(ctx context.Context, limit time.Duration) (runner.Result, error) {
	agent := ep.job.Task.Interactive
	inspector, err := ep.box.Inspector(ctx)
	if err != nil {
		return runner.Result{}, err
	}
	solution := taskfiles.Pack(taskfiles.Dir(agent.Dir), "solution")
	defer func() { _ = solution.Close() }()
	if err := inspector.Put(ctx, "/solution", solution); err != nil {
		return runner.Result{}, err
	}
	env := expand(ep.box.granted, agent.Build.Env, agent.Act.Env, agent.SolutionEnv)
	return ep.box.policy.Exec(ctx, runner.Command{Argv: runner.Script("/solution/solve.sh"), Env: env, Timeout: limit})
}
