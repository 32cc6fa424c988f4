package usercode

import (
	"context"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/reprise/reprise/runner"
)

var replProgram = sync.OnceValue(func() []byte { return program("load", "serve", "repl") })

// RunPython runs a policy's code in the cell's own interpreter, which keeps its names from call to call. If
// that interpreter has ended, lost says so, and the next call starts another. The error is the sandbox's.
func RunPython(ctx context.Context, cell *runner.Cell, code string, env []string, timeout time.Duration) (_ runner.Result, lost bool, _ error) {
	line, _ := json.Marshal(code)
	got, err := cell.Ask(ctx, runner.Question{
		Name: "python", Line: line, Timeout: timeout,
		Start: &runner.Command{Argv: []string{"python3", "-u", "-"}, Stdin: replProgram(), Env: slices.Concat(pythonEnv, env)},
	})
	var a answer
	if json.Unmarshal(got.Line, &a) == nil && (a.Refused || a.Interrupted) {
		got.ExitCode = 1
	}
	return got.Result, err == nil && len(got.Line) == 0, err
}
