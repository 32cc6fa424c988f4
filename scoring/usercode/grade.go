package usercode

import (
	"archive/tar"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/runner"
)

// maxResult bounds the file in which a grader's result comes back.
const maxResult = 1 << 20

const heldBack = "was changed, and the grader imported the image's version; to test the policy's, put its folder on sys.path"

var verifyProgram = sync.OnceValue(func() []byte { return program("load", "grade", "verify") })

// Grading is a call of a grader. Without Messages the file is only loaded.
type Grading struct {
	Grader File
	Task   json.RawMessage
	// ChangedTask, if set, is a pickle of what the Host's files have made of the Task.
	ChangedTask string
	Completion  string
	Messages    json.RawMessage
	Seed        int64
	Timeout     time.Duration
	Trace       runner.Trace
}

func (g Grading) request() request {
	return request{
		Op: "grade", Grader: g.Grader, Task: g.Task, ChangedTask: g.ChangedTask, Completion: g.Completion, Messages: g.Messages,
		Seed: g.Seed, Image: runner.ImageDir, Trusts: g.Trace.Trusts,
	}
}

// Grade calls the grader beside the Host's files, whose state it can then read, and returns its result as JSON.
// That is empty if it ran out of time or ended the process. The Result's Stdout is what it printed.
func (h Host) Grade(ctx context.Context, g Grading) (string, runner.Result, error) {
	a, result, err := h.ask(ctx, "the grader", runner.Question{Line: g.request().encode(), Timeout: g.Timeout})
	if _, bug := errors.AsType[*BugError](err); bug && (result.TimedOut || a.Traceback == "") {
		err = nil
	}
	return a.Value, a.withFindings(result), err
}

// Verify is Host.Grade in a process of its own, which is the sandbox's verifier and runs under the rules of g.Trace.
func Verify(ctx context.Context, sandbox *runner.Sandbox, g Grading) (_ string, result runner.Result, _ error) {
	input := g.request()
	input.Key = rand.Text()
	cell, err := sandbox.Verifier(ctx)
	if err == nil {
		err = cell.Replace(ctx, runner.TestsDir, taskfiles.Flat(tar.Header{Mode: 0o644}, map[string][]byte{"run.py": verifyProgram()}))
	}
	if err == nil { // The shell looks for the program under the rules.
		argv := []string{"/bin/sh", "-c", "exec python3 " + runner.TestsDir + "/run.py"}
		result, err = cell.Verify(ctx, runner.Command{Argv: argv, Env: pythonEnv, Stdin: input.encode(), Timeout: g.Timeout}, g.Trace)
	}
	if err != nil || result.TimedOut || result.ExitCode != 0 {
		return "", result, err
	}
	signed, err := cell.ReadFile(ctx, runner.RewardDir+"/reward.json", maxResult)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, runner.ErrTooLarge) {
		return "", result, err
	}
	a := readSigned(signed, input.Key)
	if result = a.withFindings(result); a.Traceback != "" {
		return "", result, &BugError{"the grader", a.Traceback}
	}
	return a.Value, result, nil
}

// readSigned returns the answer that follows its HMAC, or else the zero one.
func readSigned(signed []byte, key string) (a answer) {
	split, mac := min(len(signed), sha256.Size), hmac.New(sha256.New, []byte(key))
	if mac.Write(signed[split:]); hmac.Equal(signed[:split], mac.Sum(nil)) {
		_ = json.Unmarshal(signed[split:], &a) // It is our own.
	}
	return a
}

// withFindings adds to a result the modules that the grader got from the image.
func (a answer) withFindings(result runner.Result) runner.Result {
	for _, name := range a.HeldBack {
		result.Findings = append(result.Findings, runner.Finding{Rule: runner.OwnPrograms, Path: name, Detail: heldBack})
	}
	return result
}
