package service

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/capacity"
	"github.com/reprise/reprise/internal/audit"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/service/internal/program"
)

const (
	// runCodeName is the dataset of programs, whose task is their language.
	runCodeName        = "run_code"
	defaultCodeTimeout = 10 * time.Second
	// maxRecorded is how much of a program's input, and of its output, the tables keep.
	maxRecorded = 32 << 10
)

// RunCodeRequest is SandboxFusion's. Fields that it does not name are ignored.
type RunCodeRequest struct {
	_              struct{}           `additionalProperties:"true"`
	Code           string             `json:"code"`
	Language       string             `json:"language"`
	Stdin          string             `json:"stdin,omitempty"`
	CompileTimeout float64            `json:"compile_timeout,omitempty" minimum:"0" maximum:"3600" doc:"Seconds, 10 by default."`
	RunTimeout     float64            `json:"run_timeout,omitempty" minimum:"0" maximum:"3600" doc:"Seconds, 10 by default."`
	MemoryLimitMB  int64              `json:"memory_limit_MB,omitempty" maximum:"1073741824" doc:"If above zero, a limit on the address space. The sandbox's own limit holds too."`
	Files          map[string]*string `json:"files,omitempty" maxProperties:"1000" doc:"Contents in base64, by their paths in the sandbox."`
	FetchFiles     []string           `json:"fetch_files,omitempty" maxItems:"1000"`
}

// RunCodeResponse is SandboxFusion's.
type RunCodeResponse struct {
	Status        string            `json:"status" enum:"Success,Failed,SandboxError"`
	Message       string            `json:"message"`
	CompileResult *CommandResult    `json:"compile_result"`
	RunResult     *CommandResult    `json:"run_result"`
	Files         map[string][]byte `json:"files"`
}

// CommandResult is how the compiler or the program ended.
type CommandResult struct {
	_             struct{} `nullable:"true"`
	Status        string   `json:"status" enum:"Finished,TimeLimitExceeded"`
	ExecutionTime float64  `json:"execution_time" doc:"Seconds, without the time in the queue."`
	ReturnCode    *int     `json:"return_code"`
	Stdout        string   `json:"stdout"`
	Stderr        string   `json:"stderr"`
}

func (r *RunCodeRequest) program() (program.Request, error) {
	limit := func(seconds float64) time.Duration {
		return cmp.Or(time.Duration(seconds*float64(time.Second)), defaultCodeTimeout)
	}
	p := program.Request{
		Language: r.Language, Code: r.Code, Stdin: r.Stdin, CompileTimeout: limit(r.CompileTimeout), RunTimeout: limit(r.RunTimeout),
		Memory: max(r.MemoryLimitMB, 0) << 20, Files: map[string][]byte{}, Fetch: r.FetchFiles,
	}
	if !slices.Contains(program.Languages(), r.Language) {
		return p, invalid("language %.50q is not one of %s", r.Language, strings.Join(program.Languages(), ", "))
	}
	for name, encoded := range r.Files {
		if _, last := path.Split(name); last == "" || last == "." || last == ".." || len(name) > 4096 || strings.Contains(name, "\x00") {
			return p, invalid("files: %.100q is not the name of a file", name)
		}
		if encoded != nil {
			var err error
			if p.Files[name], err = base64.StdEncoding.DecodeString(*encoded); err != nil {
				return p, invalid("files: %.100q: %v", name, err)
			}
		}
	}
	return p, nil
}

// runCode never refuses for load: clients take a 429 or a 503 for a failure of the code.
func (s *Service) runCode(ctx context.Context, in *body[RunCodeRequest]) (*body[RunCodeResponse], error) {
	request, err := in.Body.program()
	if err != nil {
		return nil, err
	}
	grant, err := s.Capacity.Admit(ctx, capacity.Need{CPUs: 1, Memory: cmp.Or(s.Catalog.combination.Settings.Episode.Memory, 1<<30)})
	if err != nil {
		return nil, unavailable(context.Cause(ctx))
	}
	defer grant.Release()
	row := s.newJob(runCodeName, &datasets.Task{ID: request.Language}, "").Row
	row.Backend, row.Grading, row.StartedAt = s.Sandboxes.Backend(), "exit_code", time.Now().UTC()
	ran, err := s.runProgram(ctx, &row, request)
	grant.Release()
	if ctx.Err() != nil {
		return nil, unavailable(context.Cause(ctx))
	}
	answer := RunCodeResponse{Status: "Success", Message: ran.Note, CompileResult: commandResult(ran.Compile), RunResult: commandResult(ran.Run), Files: ran.Files}
	if err != nil {
		answer.Status, answer.Message = "SandboxError", err.Error()
	} else if !ran.Last().Succeeded() {
		answer.Status = "Failed"
	}
	if answer.Files == nil {
		answer.Files = map[string][]byte{}
	}
	s.recorder.add(s.programRecord(row, request, &ran, err))
	if err := s.recorder.sync(ctx); err != nil {
		return nil, s.fault(ctx, err)
	}
	return &body[RunCodeResponse]{answer}, nil
}

// runProgram tells the audit log of a program before it runs.
func (s *Service) runProgram(ctx context.Context, row *episodes.Row, request program.Request) (program.Outcome, error) {
	entry := audit.Entry{
		Agent: row.Policy, Source: "agent", Episode: row.EpisodeID, Action: "action", Sandbox: row.Backend,
		Parameters: map[string]string{"tool": request.Language, "input": request.Code}, Controls: map[string][]string{"allow": {}},
	}
	if err := s.Audit.Append(entry); err != nil {
		return program.Outcome{}, err
	}
	settings := &s.Catalog.combination.Settings.Episode
	programs := program.Runner{
		Sandboxes: s.Sandboxes, Image: settings.Image,
		Limits: runner.Limits{Memory: settings.Memory, Disk: settings.Disk, CPUs: settings.CPUs, Processes: settings.Processes},
	}
	ran, err := programs.Run(ctx, request)
	if entry.Action, entry.Parameters = "result", nil; err != nil {
		entry.Result = err.Error()
	} else {
		entry.Result = map[string]any{"exit_code": ran.Last().ExitCode, "timed_out": ran.Last().TimedOut}
	}
	return ran, cmp.Or(err, s.Audit.Append(entry))
}

func commandResult(stage *program.Stage) *CommandResult {
	if stage == nil {
		return nil
	}
	result := &CommandResult{
		Status: "Finished", ExecutionTime: stage.Charged.Seconds(), ReturnCode: &stage.ExitCode,
		Stdout: stage.Stdout.Text(), Stderr: stage.Stderr.Text(),
	}
	if stage.TimedOut {
		result.Status, result.ReturnCode = "TimeLimitExceeded", nil
	} else if stage.Broken != "" {
		result.Stderr += "\n" + stage.Broken.Error()
	}
	return result
}

// programRecord makes an episode of a program, which passes if it exits with 0.
func (s *Service) programRecord(row episodes.Row, request program.Request, ran *program.Outcome, fault error) episodes.Record {
	redactor := s.Catalog.redactor
	keep := func(text string) string {
		text = redactor.String(text)
		return strings.Clone(strings.ToValidUTF8(text[:min(len(text), maxRecorded)], ""))
	}
	arguments, _ := json.Marshal(map[string]string{"code": redactor.String(request.Code), "stdin": keep(request.Stdin)})
	prompt, _ := json.Marshal([]map[string]string{{"role": "user", "content": "Run a program in " + request.Language + "."}})
	var steps []episodes.Step
	for i, stage := range []*program.Stage{ran.Compile, ran.Run} {
		if result := commandResult(stage); result != nil {
			step := episodes.Step{
				EpisodeID: row.EpisodeID, Step: len(steps), Turn: len(steps), Tool: []string{"compile", "run"}[i], Arguments: "{}",
				Output: keep(result.Stdout + result.Stderr), ExitCode: result.ReturnCode, OutputBytes: stage.Stdout.Bytes + stage.Stderr.Bytes,
				TimedOut: stage.TimedOut, StartedAt: stage.StartedAt, DurationMS: 1000 * result.ExecutionTime,
			}
			if step.Truncated = step.OutputBytes > maxRecorded; len(steps) == 0 {
				step.Prompt, step.Arguments = string(prompt), string(arguments)
			}
			steps, row.ExecMS = append(steps, step), row.ExecMS+step.DurationMS
		}
	}
	if ran.Snapshot != nil {
		row.Environment, row.Snapshot, row.RestoreMS = ran.Snapshot.Environment, ran.Snapshot.ID, 1000*ran.Restore.Seconds()
	}
	row.Steps, row.Verdict, row.Reward = len(steps), episodes.Fail, new(0.0)
	switch last := ran.Last(); {
	case fault != nil:
		row.Verdict, row.Reward, row.StopReason, row.Error = episodes.Error, nil, "error", redactor.String(fault.Error())
	case last.Succeeded():
		row.Verdict, row.Reward, row.StopReason = episodes.Pass, new(1.0), "done"
	case last.TimedOut:
		row.StopReason = "timeout"
	default:
		row.StopReason = cmp.Or(string(last.Broken), "done")
	}
	return episodes.Record{Episode: row, Steps: steps}
}
