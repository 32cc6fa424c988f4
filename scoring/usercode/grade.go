package usercode

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"sync"
	"time"

	"github.com/reprise/reprise/runner"
)

// maxResult bounds the file in which a grader's result comes back.
const maxResult = 1 << 20

const heldBack = "was changed, and the grader imported the image's version; to test the policy's, put its folder on sys.path"

var verifyProgram = sync.OnceValue(func() []byte { return program("load", "verify") })

// Grading is a call of a grader. Without Messages the file is only loaded.
type Grading struct {
	Grader     File
	Task       json.RawMessage
	Completion string
	Messages   json.RawMessage
	Seed       int64
	Timeout    time.Duration
}

func (g Grading) request(trusts ...string) []byte {
	return request{
		Op: "grade", Grader: g.Grader, Task: g.Task, Completion: g.Completion, Messages: g.Messages, Seed: g.Seed, Image: runner.ImageDir, Trusts: trusts,
	}.encode()
}

// Grade calls the grader beside the Host's files, whose state it can then read, and returns its result as JSON.
// That is empty if it ran out of time or ended the process. The Result's Stdout is what it printed.
func (h Host) Grade(ctx context.Context, g Grading) (string, runner.Result, error) {
	a, result, err := h.ask(ctx, "the grader", runner.Question{Line: g.request(), Timeout: g.Timeout})
	if _, bug := errors.AsType[*BugError](err); bug && (result.TimedOut || a.Traceback == "") {
		err = nil
	}
	return a.Value, result, err
}

// Verify is Host.Grade in a process of its own, which is the sandbox's verifier and runs under the given rules.
func Verify(ctx context.Context, sandbox *runner.Sandbox, g Grading, trace runner.Trace) (_ string, result runner.Result, _ error) {
	cell, err := sandbox.Verifier(ctx)
	if err == nil {
		err = cell.Replace(ctx, runner.TestsDir, pack(map[string][]byte{"run.py": verifyProgram(), "request.json": g.request(trace.Trusts...)}))
	}
	if err == nil { // The shell looks for the program under the rules.
		argv := []string{"/bin/sh", "-c", "exec python3 " + runner.TestsDir + "/run.py"}
		result, err = cell.Verify(ctx, runner.Command{Argv: argv, Env: pythonEnv, Timeout: g.Timeout}, trace)
	}
	if err != nil || result.TimedOut || result.ExitCode != 0 {
		return "", result, err
	}
	text, err := cell.ReadFile(ctx, runner.RewardDir+"/reward.json", maxResult)
	var a answer
	switch {
	case errors.Is(err, runner.ErrTooLarge):
		return "", result, &BugError{"the grader", "its result is larger than 1 MiB"}
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return "", result, err
	}
	_ = json.Unmarshal(text, &a) // Without the file there is no result.
	for _, name := range a.HeldBack {
		result.Findings = append(result.Findings, runner.Finding{Rule: runner.OwnPrograms, Path: name, Detail: heldBack})
	}
	if a.Traceback != "" {
		return "", result, &BugError{"the grader", a.Traceback}
	}
	return a.Value, result, nil
}

// pack returns a tar of files that any user can read.
func pack(files map[string][]byte) *bytes.Buffer {
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for name, content := range files { // Writes to a buffer do not fail.
		_ = archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		_, _ = archive.Write(content)
	}
	_ = archive.Close()
	return &packed
}
