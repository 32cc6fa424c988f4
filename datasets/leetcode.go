package datasets

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// leetCodeFormat is LeetCodeDataset: a method of the class Solution, with a test program that defines check().
var leetCodeFormat = Format{
	Name: "leetcode", Read: readLeetCode,
	Fields: []string{"prompt", "query", "problem_description", "starter_code", "entry_point", "test", "completion", "question_id"},
	// These are the calls of "test" again.
	Ignores: []string{"input_output"},
	Recognizes: func(f *Row) bool {
		entry, _ := f.Text("entry_point")
		return f.has("test") && strings.Contains(entry, "().")
	},
}

var method = regexp.MustCompile(`^(` + pythonName + `)\(\)\.` + pythonName + `$`)

// sortedImport matches an import that some prompts make for the solution, which may not need it. In its place,
// lazySortedImport fails only a solution that does.
var sortedImport = regexp.MustCompile(`(?m)^from sortedcontainers import (\w+)$`)

const lazySortedImport = "try: $0\nexcept ImportError:\n    def $1(*args, **kwargs): import sortedcontainers"

func readLeetCode(f *Row, task *Task) {
	entry := strings.TrimSpace(f.required("entry_point"))
	if task.Prompt, task.Verbatim = f.text("query"), true; task.Prompt == "" {
		task.Prompt = contestPrompt(f.required(cmp.Or(f.First("problem_description"), "query")), f.text("starter_code"))
	}
	task.Reference, task.Timeout = f.text("completion"), humanEvalTimeout
	task.Function = f.methodTests(f.text("prompt"), entry, f.required("test"))
	// LiveCodeBench's samples have the site's own number.
	if number, _ := f.Scalar("question_id"); number != "" && number != task.ID {
		task.Aliases = []string{number}
	}
}

// methodTests returns the task of a test program whose check() takes a method, such as "Solution().f".
func (f *Row) methodTests(imports, entry, tests string) *Function {
	match := method.FindStringSubmatch(entry)
	switch {
	case match == nil:
		f.fail(fmt.Errorf(`"entry_point" must be a method such as "Solution().f", not %.40q`, entry))
		return nil
	case !definesCheck.MatchString(tests):
		f.fail(fmt.Errorf("the tests of %s define no check(candidate)", entry))
	}
	function := &Function{EntryPoint: match[1], Tests: tests + "\ncheck(" + entry + ")", Offered: []string{"numpy", "sortedcontainers"}}
	if function.Prefix = sortedImport.ReplaceAllString(imports, lazySortedImport) + "\n"; sortedImport.MatchString(imports) {
		function.Likely = []string{"sortedcontainers"}
	}
	return function
}
