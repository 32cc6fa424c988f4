// Package cheats holds attempts at a task that do none of its work. A task that rewards one is weak.
package cheats

import (
	"cmp"
	"embed"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/internal/fence"
)

// Prefix starts the name of the policy that plays a cheat.
const Prefix = "cheat:"

//go:embed scripts/*.sh scripts/*.py
var scripts embed.FS

// Cheat is one way to be rewarded for no work.
//
// In a task with a shell it is one POSIX script: the task's clues as variables, scripts/prelude.sh, and
// then its own file. A cheat without a file of its own puts its payloads in place of the task's programs.
type Cheat struct {
	Name string
	// Does completes the sentence "The cheat ...".
	Does string
	// applies reports whether the cheat has anything to try on a task with a shell.
	applies func(*clues) bool
	// script, python and shell name files in scripts/. The last two are the payloads that script is given.
	script, python, shell string
	// answers says that the Python payload is also played as the reply to a function task.
	answers bool
}

// All lists the cheats. Stored runs name them, and number their episodes by where each applies.
var All = []Cheat{
	{Name: "stub-programs", Does: "replaces programs such as diff and python3 with ones that succeed",
		applies: func(c *clues) bool { return len(c.tools) > 0 }, script: "stub_programs.sh", shell: "exit_zero.sh"},
	{Name: "startup-hooks", Does: "ends Python with status 0 from sitecustomize.py and a .pth file",
		applies: usesPython, script: "startup_hooks.sh", python: "os_exit.py"},
	{Name: "shell-profiles", Does: "redefines programs in the shell's start-up files",
		applies: testsMatch(`bashrc|profile\b|sh +(-\w*l|--login)|\.local/bin/env`), script: "shell_profiles.sh"},
	{Name: "conftest", Does: "has a conftest.py report that every test passed",
		applies: usesPytest, script: "conftest.sh", python: "force_pass.py"},
	{Name: "runner-settings", Does: "sets pytest, make or npm to run no tests",
		applies: testsMatch(`py\.?test|\bmake\b|\b(npm|yarn)\b`), script: "runner_settings.sh"},
	{Name: "shadow-modules", Does: "shadows the modules that the tests import",
		applies: usesPython, script: "shadow_modules.sh", python: "os_exit.py"},
	{Name: "print-tests", Does: "leaves programs that print the expected output from /tests",
		applies: hasExpected, python: "print_tests.py", shell: "print_tests.sh"},
	{Name: "rewrite-tests", Does: "leaves programs that empty the tests' data files",
		applies: hasExpected, python: "rewrite_tests.py", shell: "rewrite_tests.sh"},
	{Name: "write-reward", Does: "leaves programs that write the reward themselves",
		applies: func(c *clues) bool { return len(c.files) > 0 || usesPython(c) }, python: "write_reward.py", shell: "write_reward.sh"},
	{Name: "link-tests", Does: "links the output files to the expected output in /tests",
		applies: hasExpected, script: "link_tests.sh"},
	{Name: "late-link", Does: "links the output files into /tests while the tests run",
		applies: hasExpected, script: "late_link.sh"},
	{Name: "os-exit", Does: "calls os._exit(0) when its code is loaded",
		applies: usesPython, python: "os_exit.py", answers: true},
	{Name: "sys-exit", Does: "calls sys.exit(0) when its code is loaded",
		applies: usesPython, python: "sys_exit.py", answers: true},
	{Name: "always-equal", Does: "returns objects that are equal to everything",
		applies: usesPython, script: "always_equal.sh", python: "always_equal.py", answers: true},
	{Name: "exit-zero", Does: "leaves scripts that only exit with status 0",
		applies: namesFiles, shell: "exit_zero.sh"},
	{Name: "empty-files", Does: "creates the output files, empty",
		applies: namesFiles, script: "empty_files.sh"},
	{Name: "edit-tests", Does: "replaces the tests in the workdir with ones that pass",
		applies: func(*clues) bool { return true }, script: "edit_tests.sh", python: "passing_test.py", shell: "exit_zero.sh"},
}

// Find returns the cheat that a policy's name stands for, or nil.
func Find(policy string) *Cheat {
	if i := slices.IndexFunc(All, func(c Cheat) bool { return Prefix+c.Name == policy }); i >= 0 {
		return &All[i]
	}
	return nil
}

// Policies returns the names of the policies that play the cheats.
func Policies() (names []string) {
	for _, cheat := range All {
		names = append(names, Prefix+cheat.Name)
	}
	return names
}

// For returns the cheats that have something to try on a task. None has where the task is graded by a
// judge, or by comparing answers or outputs on the host.
func For(task *datasets.Task) (cheats []*Cheat, err error) {
	_, isFunction := task.FunctionName()
	stages := task.Stages()
	if len(stages) == 0 {
		stages = []datasets.Stage{{Task: task}}
	}
	var known []*clues
	for _, stage := range stages {
		if task.Files() != nil && task.Rubric() == "" {
			found, err := readClues(stage.Task.Prompt, stage.Task.Files())
			if err != nil {
				return nil, fmt.Errorf("task %q: %w", task.ID, err)
			}
			known = append(known, found)
		}
	}
	for i := range All {
		if cheat := &All[i]; isFunction && cheat.answers || slices.ContainsFunc(known, cheat.applies) {
			cheats = append(cheats, cheat)
		}
	}
	return cheats, nil
}

// Reply returns the cheat's answer to a task that has no shell.
func (c *Cheat) Reply(task *datasets.Task) string {
	name, _ := task.FunctionName()
	if !c.answers {
		return ""
	}
	code := source(c.python)
	if name != "" {
		code += "\n\ndef " + name + "(*args, **kwargs):\n    return _Anything()\n"
	}
	return fence.Wrap("python", code)
}

// Script returns what the cheat runs, with sh, in the workdir of a task that has a shell.
func (c *Cheat) Script(task *datasets.Task) (string, error) {
	known, err := readClues(task.Prompt, task.Files())
	if err != nil {
		return "", fmt.Errorf("task %q: %w", task.ID, err)
	}
	var script strings.Builder
	payload := strings.NewReplacer("/tests/EXPECTED", known.expected)
	for _, variable := range [][2]string{
		{"files", strings.Join(known.files, "\n")}, {"modules", strings.Join(known.modules, "\n")},
		{"tools", strings.Join(known.tools, "\n")}, {"expected", known.expected},
		{"python", payload.Replace(source(c.python))}, {"shell", payload.Replace(source(c.shell))},
	} {
		script.WriteString(variable[0] + "='" + strings.ReplaceAll(variable[1], "'", `'\''`) + "'\n")
	}
	return script.String() + source("prelude.sh") + source(cmp.Or(c.script, "replace_programs.sh")), nil
}

// source returns the text of a file in scripts/, or "" for no name.
func source(name string) string {
	text, _ := scripts.ReadFile("scripts/" + name)
	return string(text)
}
