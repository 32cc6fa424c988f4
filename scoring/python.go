package scoring

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"sync"
)

var (
	//go:embed python/reprise_link.py
	linkSource string
	//go:embed python/reprise_tests.py
	testsSource string
	//go:embed python/reprise_grade.py
	gradeSource string
)

// The exit codes of reprise_grade.py.
const (
	exitPassed      = 40
	exitOutOfMemory = 41
	exitBroken      = 42
	exitUntested    = 43
)

// Warm returns the runner.Environment.Warm of a sandbox of the kind Python.
var Warm = sync.OnceValue(func() string {
	// A JSON list of strings is a Python one too.
	modules, _ := json.Marshal([][]string{{"reprise_link", linkSource}, {"reprise_tests", testsSource}, {"reprise_grade", gradeSource}})
	return fmt.Sprintf(`import sys
for name, source in %s:
    module = sys.modules[name] = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
main = module.main
`, modules)
})

// request is the input of reprise_grade.py.
type request struct {
	Role       string          `json:"role"`
	Seed       int64           `json:"seed"`
	Workdir    string          `json:"workdir,omitempty"`
	Prefix     string          `json:"prefix,omitempty"`
	Code       string          `json:"code,omitempty"`
	Whole      bool            `json:"whole,omitempty"`
	EntryPoint string          `json:"entry_point,omitempty"`
	Tests      string          `json:"tests,omitempty"`
	Plain      bool            `json:"plain,omitempty"`
	Task       json.RawMessage `json:"task,omitempty"`
}

// workdir is where graded code starts.
const workdir = "/workspace"

func (r request) encode() []byte {
	data, _ := json.Marshal(r) // Task has been parsed before, and the rest is plain.
	return data
}
