package datasets

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// humanEvalFormat is a function to complete, with a test program that defines check().
var humanEvalFormat = Format{
	Name: "humaneval", Fields: []string{"prompt", "entry_point", "test", "canonical_solution"}, Read: readHumanEval,
	Recognizes: func(f *Row) bool { return f.has("entry_point") && f.has("test") },
}

const (
	humanEvalTimeout = 3 * time.Second
	pythonName       = `[\pL_][\pL\pN_]*`
)

var (
	identifier   = regexp.MustCompile(`^` + pythonName + `$`)
	definesCheck = regexp.MustCompile(`(?m)^(?:def\s+check\s*\(|check\s*=)`)
)

// pythonName reads a field that names a function.
func (f *Row) pythonName(field string) string {
	name := strings.TrimSpace(f.required(field))
	if !identifier.MatchString(name) {
		f.fail(fmt.Errorf(`%q must be the name of a Python function, not %.40q`, field, name))
	}
	return name
}

func readHumanEval(f *Row, task *Task) {
	entry := f.pythonName("entry_point")
	task.Prompt = f.required("prompt")
	task.Reference = f.text("canonical_solution")
	task.Timeout = humanEvalTimeout
	task.Function = &Function{Prefix: task.Prompt, EntryPoint: entry, Tests: f.required("test")}
	// Otherwise the name would be looked up in the candidate, which could then grade itself.
	if definesCheck.MatchString(task.Function.Tests) || definesCheck.MatchString(task.Prompt) && entry != "check" {
		task.Function.Tests += "\ncheck(" + entry + ")"
	}
}
