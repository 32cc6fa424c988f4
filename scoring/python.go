package scoring

import (
	"embed"
	"encoding/json"
	"strings"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/scoring/usercode"
)

//go:embed python/*.py
var pythonFiles embed.FS

// pythonModules lists the files in python/, each after those that it imports.
var pythonModules = strings.Fields("sets kinds arrays handles objects table link access run shares tests prompt together apart contest evalplus inputs grade")

// apartMark starts a line in which the judge says how isolation may have changed its verdict. endMark ends
// the output of tests that have shared the candidate's process, unless the candidate exited first.
const (
	apartMark = "\x1eapart: "
	endMark   = "\x1eend"
)

// The exit codes of reprise_run.py.
const (
	exitPassed      = 40
	exitOutOfMemory = 41
	exitBroken      = 42
	exitUntested    = 43
	exitPartly      = 44
)

// Warm returns the runner.Environment.Warm of a sandbox of the kind Python. It keeps random from seeding
// itself in each fork, as main gives it the episode's seed.
var Warm = sync.OnceValue(func() string {
	sources := [][2]string{usercode.Module("load")}
	for _, name := range pythonModules {
		text, _ := pythonFiles.ReadFile("python/reprise_" + name + ".py")
		sources = append(sources, [2]string{"reprise_" + name, string(text)})
	}
	return `import os, sys
register, os.register_at_fork = os.register_at_fork, lambda **_: None
import random
os.register_at_fork = register
` + usercode.Loader(sources) + "main = module.main\n"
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
	Suite      string          `json:"suite,omitempty"`
	Fraction   bool            `json:"fraction,omitempty"`
	Task       json.RawMessage `json:"task,omitempty"`
	Messages   json.RawMessage `json:"messages,omitempty"`

	// Imports are statements of the tests that the candidate relies on.
	Imports []string `json:"imports,omitempty"`
	// Divide has the judge work out which names are the candidate's. Classes are those that the task asks
	// for, Redefined the names that the completion defines otherwise than the prompt does, and Variables says
	// that the tests use a variable of the prompt.
	Divide    bool     `json:"divide,omitempty"`
	Classes   []string `json:"classes,omitempty"`
	Redefined []string `json:"redefined,omitempty"`
	Variables bool     `json:"variables,omitempty"`

	Evaluator datasets.Evaluator `json:"evaluator,omitempty"`

	// These are those of datasets.Inputs and of an expectation. Limit is the least time for one call, in seconds,
	// or the reference's budget for all.
	Calls     string             `json:"calls,omitempty"`
	Base      int                `json:"base,omitempty"`
	Tolerance float64            `json:"tolerance,omitempty"`
	MBPP      int                `json:"mbpp,omitempty"`
	Digests   *string            `json:"digests,omitempty"`
	Slow      map[string]float64 `json:"slow,omitzero"`
	Limit     float64            `json:"limit,omitempty"`
}

// workdir is where graded code starts.
const workdir = "/workspace"

func (r request) encode() []byte {
	data, _ := json.Marshal(r) // Task has been parsed before, and the rest is plain.
	return data
}
