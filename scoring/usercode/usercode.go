// Package usercode runs the Python files of a user's environment in an episode's sandbox: its tools, its
// simulated user and its grader. They and the task's row never touch the sandbox's disk.
package usercode

import (
	"embed"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

//go:embed python/*.py
var pythonFiles embed.FS

// File is a Python file of the user's. Name is its base name, which ends in ".py".
type File struct {
	Name   string `json:"name"`
	Source string `json:"source"`
}

// UsedBy reports whether a Python source is the file itself, or imports it.
func (f File) UsedBy(source string) bool {
	module := strings.TrimSuffix(f.Name, ".py")
	return source == f.Source || strings.Contains(source, module) && // This is asked for every task, and most need no pattern.
		regexp.MustCompile(`(?m)^[ \t]*(?:from[ \t]+|import[ \t]+(?:[\w. ]+,[ \t]*)*)`+regexp.QuoteMeta(module)+`\b`).MatchString(source)
}

var definition = regexp.MustCompile(`(?m)^(?:async +)?def +([A-Za-z]\w*)`)

// IsOtherVersionOf reports whether a grader's source differs from the file, although both define grade and some other function.
func (f File) IsOtherVersionOf(grader string) bool {
	if !strings.Contains(f.Source, "def grade") || f.UsedBy(grader) {
		return false
	}
	names := map[string]bool{}
	for _, match := range definition.FindAllStringSubmatch(f.Source, -1) {
		names[match[1]] = true
	}
	return names["grade"] && slices.ContainsFunc(definition.FindAllStringSubmatch(grader, -1), func(match []string) bool {
		return match[1] != "grade" && names[match[1]]
	})
}

// BugError is a fault of one of the user's files. It is never the policy's.
type BugError struct {
	// What names the part, such as "the tool run_sql", and Detail is a traceback, or else how the process ended.
	What, Detail string
}

func (e *BugError) Error() string { return e.What + " failed:\n" + strings.TrimRight(e.Detail, "\n") }

// Module returns the name and the source of one of this package's Python modules.
func Module(name string) [2]string {
	text, _ := pythonFiles.ReadFile("python/reprise_user_" + name + ".py")
	return [2]string{"reprise_user_" + name, string(text)}
}

// program returns a script that loads the modules, each after those that it imports, and calls the last one's main.
// It first takes the script's own folder off the path, where a policy could have left a module.
func program(names ...string) []byte {
	var modules [][2]string
	for _, name := range names {
		modules = append(modules, Module(name))
	}
	return []byte(`import sys
if not getattr(sys.flags, "safe_path", False):
    del sys.path[0]
` + Loader(modules) + "module.main()\n")
}

// Loader returns Python statements that need sys, and load modules from their names and sources. They leave the last one in module.
func Loader(modules [][2]string) string {
	list, _ := json.Marshal(modules) // A JSON list of strings is a Python one too.
	return fmt.Sprintf(`for name, source in %s:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
`, list)
}

// pythonEnv makes a run repeatable, and keeps bytecode off the disk.
var pythonEnv = []string{"PYTHONHASHSEED=0", "PYTHONUTF8=1", "PYTHONDONTWRITEBYTECODE=1"}

// request is a line for reprise_user_host.py, or the input of reprise_user_verify.py.
type request struct {
	Op          string          `json:"op,omitempty"`
	Seed        int64           `json:"seed"`
	Task        json.RawMessage `json:"task,omitempty"`
	ChangedTask string          `json:"changed_task,omitempty"`
	Key         string          `json:"key,omitempty"`
	Image       string          `json:"image,omitempty"`
	Trusts      []string        `json:"trusts,omitempty"`
	Tools       []File          `json:"tools,omitzero"`
	User        File            `json:"user,omitzero"`
	Grader      File            `json:"grader,omitzero"`
	Tool        string          `json:"tool,omitempty"`
	Arguments   string          `json:"arguments,omitempty"`
	Completion  string          `json:"completion"`
	Messages    json.RawMessage `json:"messages,omitempty"`
}

func (r request) encode() []byte {
	line, _ := json.Marshal(r) // Its JSON has been parsed before.
	return line
}

// answer is what either sends back. Value is JSON that may hold NaN, and so is sent as text.
type answer struct {
	Tools       []Tool   `json:"tools"`
	Text        string   `json:"text"`
	Bytes       int64    `json:"bytes"`
	Refused     bool     `json:"refused"`
	Value       string   `json:"value"`
	Traceback   string   `json:"traceback"`
	HeldBack    []string `json:"held_back"`
	Interrupted bool     `json:"interrupted"`
}
