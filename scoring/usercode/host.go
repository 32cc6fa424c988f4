package usercode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/reprise/reprise/runner"
)

// ErrLost says that the Host was killed during a call: by a program that the tool had started, or because the call went on
// past its time limit and could not be interrupted.
var ErrLost = errors.New("the call was killed")

const hostName = "usercode"

var hostProgram = sync.OnceValue(func() []byte { return program("load", "serve", "types", "tools", "grade", "host") })

// Files are those that live through an episode, in one process, and so can share their state.
type Files struct {
	Tools []File
	// User is the zero File if there is no simulated user, or if that is a model.
	User File
}

// All lists the files.
func (f Files) All() []File {
	if f.User.Source == "" {
		return f.Tools
	}
	return append([]File{f.User}, f.Tools...)
}

// Tool is a public function of a file's, as the providers' APIs describe one.
type Tool struct {
	Name        string          `json:"name"`
	Description string          `json:"description"`
	Parameters  json.RawMessage `json:"parameters"`
}

// Host is the process that holds the Files, in a sandbox's UserCode cell. All of its state is in the
// guest, so a clone of the sandbox that has its memory needs no Start. It ends with the sandbox.
//
// Each method's error is a *BugError for a fault of the user's code, and otherwise the sandbox's.
type Host struct{ Cell *runner.Cell }

// Start loads the files, and returns their tools. It must come before the policy's first action.
func (h Host) Start(ctx context.Context, files Files, task json.RawMessage, seed int64, env []string, timeout time.Duration) ([]Tool, error) {
	var names []string
	for _, file := range files.All() {
		names = append(names, file.Name)
	}
	start := request{Op: "start", Seed: seed, Task: task, Image: runner.ImageDir, Tools: append([]File{}, files.Tools...), User: files.User}
	a, _, err := h.ask(ctx, "loading "+strings.Join(names, " and "), runner.Question{
		Start: &runner.Command{Argv: []string{"python3", "-"}, Stdin: hostProgram(), Env: slices.Concat(pythonEnv, env)},
		Line:  start.encode(), Timeout: timeout,
	})
	return a.Tools, err
}

// Call runs a tool. The Result's Stdout is what it returned, and its ExitCode is 1 if it refused the call.
// A call that reaches the limit is interrupted, and has TimedOut.
func (h Host) Call(ctx context.Context, tool, arguments string, timeout time.Duration) (runner.Result, error) {
	a, result, err := h.ask(ctx, "the tool "+tool, runner.Question{Line: request{Op: "call", Tool: tool, Arguments: arguments}.encode(), Timeout: timeout})
	_, bug := errors.AsType[*BugError](err)
	switch {
	case errors.Is(err, errKilled) || bug && result.TimedOut && result.ExitCode != 0:
		err = ErrLost
	case bug && result.TimedOut: // An interruption may surface as any exception.
		err = nil
	case a.Interrupted && err != nil:
		a.Text, a.Refused, err = "error: the call was interrupted", true, nil
	}
	if result.Stdout = runner.NewOutput(a.Text); a.Refused {
		result.ExitCode = 1
	}
	result.Stdout.Bytes = max(result.Stdout.Bytes, a.Bytes)
	return result, err
}

// Respond returns the user's next message, or "" if the user has ended the conversation.
func (h Host) Respond(ctx context.Context, messages json.RawMessage, timeout time.Duration) (string, error) {
	a, _, err := h.ask(ctx, "the simulated user", runner.Question{Line: request{Op: "respond", Messages: messages}.encode(), Timeout: timeout})
	return a.Text, err
}

// ChangedTask flushes the files that the Host has open, and returns the task's row for Grading.ChangedTask.
func (h Host) ChangedTask(ctx context.Context) (string, error) {
	a, _, err := h.ask(ctx, "handing the task to the grader", runner.Question{Line: request{Op: "row"}.encode(), Timeout: time.Minute})
	return a.Value, err
}

// errKilled is for a Host that another process has killed, which takes a program of the policy's.
var errKilled = fmt.Errorf("a program has killed the process of the tools: %w", runner.BrokenError("crashed"))

// isKill reports whether an exit code is that of a signal which no bug of the process's own sends.
func isKill(code int) bool {
	faults := []syscall.Signal{syscall.SIGSEGV, syscall.SIGABRT, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGILL}
	return code > 128 && code <= 128+64 && !slices.Contains(faults, syscall.Signal(code-128))
}

// ask makes a call. The Result's Stdout is what the files have printed.
func (h Host) ask(ctx context.Context, what string, call runner.Question) (a answer, _ runner.Result, _ error) {
	call.Name = hostName
	got, err := h.Cell.Ask(ctx, call)
	printed := got.Stdout.Cut(4000).Text()
	switch {
	case err != nil:
		return a, got.Result, err
	case len(got.Line) > 0 && json.Unmarshal(got.Line, &a) != nil:
		err = &BugError{what, "something else has written to descriptor 3"}
	case got.TimedOut && (len(got.Line) == 0 || a.Interrupted || a.Traceback != ""):
		err = &BugError{what, fmt.Sprintf("%sit was still running after %v (--timeout)", printed, call.Timeout)}
	case len(got.Line) == 0 && isKill(got.ExitCode):
		err = errKilled
	case len(got.Line) == 0 && call.Start != nil:
		err = &BugError{what, fmt.Sprintf("%sPython ended with exit code %d; the image needs python3, 3.8 or later", printed, got.ExitCode)}
	case len(got.Line) == 0:
		err = &BugError{what, fmt.Sprintf("%sits process ended with exit code %d", printed, got.ExitCode)}
	case a.Interrupted:
		err = &BugError{what, printed + "KeyboardInterrupt"}
	case a.Traceback != "":
		err = &BugError{what, printed + a.Traceback}
	default:
		got.TimedOut = false // It has finished after all.
	}
	return a, got.Result, err
}
