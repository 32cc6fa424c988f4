package episodes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/taskfiles"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

const (
	// defaultStepTimeout limits a step where neither the run nor the dataset does.
	defaultStepTimeout = 10 * time.Minute
	// defaultSolveTimeout limits a reference solution, which stands for a whole attempt.
	defaultSolveTimeout = time.Hour
)

// wholeArguments is the key under which a tool with a Schema gets the JSON object of its arguments.
const wholeArguments = ""

// maxArgument is the longest value, in bytes, of each parameter that has a limit.
var maxArgument = map[string]int{"command": 1 << 20, "code": 1 << 20, "path": 4096, "content": 16 << 20, wholeArguments: 16 << 20}

// Tool is something that an episode can carry out in the policy's sandbox.
type Tool struct {
	policy.Tool
	// OracleOnly keeps the tool from being offered to a policy.
	OracleOnly bool
	// Timeout, if set, replaces the task's limit for one step.
	Timeout time.Duration
	// Run gets a value for each of the tool's Parameters, or if it has a Schema, wholeArguments. Its error is that of the sandbox.
	Run func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error)
}

// Observation is what came of a call of a Tool.
type Observation struct {
	// Output is what the policy is shown, and Bytes how much there was before it was Truncated.
	Output              string
	Bytes               int64
	ExitCode            int
	Truncated, TimedOut bool
	// Images are data URLs, for each of which Output has a line.
	Images []string
	// Charged is the time that counts against the episode's budgets.
	Charged time.Duration
}

// shellTools carry out policy.ShellTools, and the oracle's call.
var shellTools = []Tool{
	{Tool: policy.ShellTools[0], Run: func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
		return observe(box.policy.Shell(ctx, arguments["command"], box.env(), timeout))
	}},
	{Tool: policy.ShellTools[1], Run: func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
		argv := []string{"cat", "--", arguments["path"]}
		if homePrefix.MatchString(arguments["path"]) {
			argv = onPath(policy.ReadFile, `exec cat -- "$path"`, arguments["path"])
		}
		return observe(box.policy.Exec(ctx, runner.Command{Argv: argv, Env: box.env(), Timeout: timeout}))
	}},
	{Tool: policy.ShellTools[2], Run: func(ctx context.Context, box *Box, arguments map[string]string, timeout time.Duration) (Observation, error) {
		argv := onPath(policy.WriteFile, `mkdir -p -- "$(dirname -- "$path")" && cat >"$path"`, arguments["path"])
		return observe(box.policy.Exec(ctx, runner.Command{Argv: argv, Env: box.env(), Stdin: []byte(arguments["content"]), Timeout: timeout}))
	}},
	{Tool: policy.Tool{Name: policy.Solve}, OracleOnly: true, Timeout: defaultSolveTimeout, Run: solve},
}

// homePrefix matches the start of a path that names a user's home as a shell would.
var homePrefix = regexp.MustCompile(`^(~[\w.-]*|\$HOME|\$\{HOME\})(?:/|$)`)

// onPath returns the command line of a tool's script, in which $path is the path with its homePrefix expanded.
func onPath(tool, script, path string) []string {
	var home string
	if match := homePrefix.FindStringSubmatch(path); match != nil {
		home = match[1]
	}
	return []string{"sh", "-c", "home=" + home + "; path=$home$1; " + script, tool, path[len(home):]}
}

func observe(result runner.Result, err error) (Observation, error) {
	return Observation{
		Output: result.Stdout.Text(), Bytes: result.Stdout.Bytes, Truncated: result.Stdout.Truncated(),
		ExitCode: result.ExitCode, TimedOut: result.TimedOut, Charged: result.Charged,
	}, err
}

// solve copies the task's reference solution into the sandbox, and runs it as Harbor's oracle does: not
// in the policy's shell, and so without the image's start-up files.
func solve(ctx context.Context, box *Box, _ map[string]string, timeout time.Duration) (Observation, error) {
	inspector, err := box.Inspector(ctx)
	if err != nil {
		return Observation{}, err
	}
	solution := taskfiles.Pack(box.recipe.Files, "solution")
	defer func() { _ = solution.Close() }()
	if err := inspector.Put(ctx, "/solution", solution); err != nil {
		return Observation{}, err
	}
	env := slices.Concat(box.env(), []string{"DEBIAN_FRONTEND=noninteractive"}, datasets.Expand(box.granted, box.recipe.SolutionEnv))
	return observe(box.policy.Exec(ctx, runner.Command{Argv: runner.Script("/solution/solve.sh"), Env: env, Timeout: timeout}))
}

// OfferedTools returns the tools that the episode's policy is told of.
func (ep *Episode) OfferedTools() (tools []policy.Tool) {
	for _, tool := range ep.tools() {
		if !tool.OracleOnly {
			tools = append(tools, tool.Tool)
		}
	}
	return tools
}

// action is a well-formed call of a tool.
type action struct {
	tool      *Tool
	arguments map[string]string
}

// String is what approval patterns are matched against, and what a person is asked about.
func (a action) String() string {
	if whole, ok := a.arguments[wholeArguments]; ok {
		return a.tool.Name + describeArguments(whole)
	}
	if command, ok := a.arguments["command"]; ok {
		return command
	}
	return strings.TrimSpace(a.tool.Name + " " + a.arguments["path"])
}

// describeArguments gives a JSON object as " NAME=value" for each member, in the order of their names.
// Strings are not quoted or escaped, so that no way of writing one keeps a pattern from matching it.
func describeArguments(object string) string {
	var arguments map[string]any
	decoder := json.NewDecoder(strings.NewReader(object))
	decoder.UseNumber()
	_ = decoder.Decode(&arguments) // parse has checked it.
	var described strings.Builder
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		fmt.Fprintf(&described, " %s=%v", name, arguments[name])
	}
	return described.String()
}

// parse checks a step's call. Its error is meant for the policy to read.
func (ep *Episode) parse(step *Step) (action, error) {
	tools := ep.tools()
	i := slices.IndexFunc(tools, func(tool Tool) bool { return tool.Name == step.Tool })
	if i < 0 {
		var names []string
		for _, tool := range ep.OfferedTools() {
			names = append(names, tool.Name)
		}
		if names == nil {
			return action{}, errors.New("this task has no tools; reply with the answer")
		}
		return action{}, fmt.Errorf("there is no tool %.100q; the tools are %s", step.Tool, strings.Join(names, ", "))
	}
	a := action{&tools[i], map[string]string{}}
	text := strings.TrimSpace(step.Arguments)
	if a.tool.Schema != nil { // Its server checks the arguments. Some models write nothing where there are none.
		if text == "" || text == "null" {
			text = "{}"
		} else if limit := maxArgument[wholeArguments]; len(text) > limit {
			return a, fmt.Errorf("the arguments are longer than the limit of %d bytes", limit)
		}
		a.arguments[wholeArguments] = strings.ToValidUTF8(text, "\uFFFD")
	}
	var arguments map[string]any
	err := json.Unmarshal([]byte(text), &arguments)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return a, fmt.Errorf("the arguments of %s are not a JSON object, or hold a number that is too large: found %.100s", step.Tool, wrong.Value)
	} else if err != nil {
		return a, fmt.Errorf("the arguments of %s are not a JSON object: %w", step.Tool, err)
	}
	for _, name := range a.tool.Parameters {
		value, ok := arguments[name].(string)
		switch limit := maxArgument[name]; {
		case !ok:
			return a, fmt.Errorf("%s needs the argument %q, a string", step.Tool, name)
		case limit > 0 && len(value) > limit:
			return a, fmt.Errorf("%q is longer than the limit of %d bytes", name, limit)
		case name != "content" && strings.Contains(value, "\x00"):
			return a, fmt.Errorf("%q holds a NUL character", name)
		}
		a.arguments[name] = value
	}
	return a, nil
}
