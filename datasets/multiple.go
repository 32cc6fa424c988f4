package datasets

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/reprise/reprise/internal/textfile"
)

// multiPLEFormat is a function to complete in one of many languages, with the rest of a program that tests it.
var multiPLEFormat = Format{
	Name: "multipl-e", Fields: []string{"name", "language", "prompt", "tests", "stop_tokens"}, Read: readMultiPLE,
	Ignores:    []string{"doctests", "test"}, // The first says how the prompt's examples were made. Some copies repeat "tests" in the second.
	Recognizes: func(f *Row) bool { return f.has("tests") && f.has("language") && f.has("stop_tokens") },
}

// multiPLETimeouts has the languages that can be graded, each with the evaluator's limit for one run.
var multiPLETimeouts = map[string]time.Duration{
	"cpp": 15 * time.Second, "cs": 5 * time.Second, "go": 30 * time.Second, "java": 15 * time.Second, "js": 5 * time.Second,
	"lua": 15 * time.Second, "php": 15 * time.Second, "pl": 15 * time.Second, "py": 15 * time.Second, "rb": 5 * time.Second,
	"rs": 5 * time.Second, "sh": 15 * time.Second, "ts": 15 * time.Second,
}

// multiPLEAliases are the evaluator's other names for those languages.
var multiPLEAliases = map[string]string{"go_test.go": "go", "javascript": "js", "notypes.py": "py", "python": "py", "rust": "rs"}

func readMultiPLE(f *Row, task *Task) {
	if f.First(textfile.IDNames...) == "" {
		task.ID = f.required("name")
		if len(task.ID) > 512 || strings.ContainsFunc(task.ID, unicode.IsControl) {
			f.fail(errors.New(`"name" must be one line of at most 512 bytes`))
		}
	} else if name := f.text("name"); name != "" && name != task.ID {
		task.Aliases = append(task.Aliases, name)
	}
	language := f.required("language")
	language = cmp.Or(multiPLEAliases[language], language)
	if task.Timeout = multiPLETimeouts[language]; task.Timeout == 0 {
		f.fail(fmt.Errorf("MultiPL-E's language %.40q cannot be graded: the languages are %s",
			language, strings.Join(slices.Sorted(maps.Keys(multiPLETimeouts)), ", ")))
	}
	task.Prompt = f.required("prompt")
	task.Program = &Program{Evaluator: MultiPLE, Language: language, Prefix: task.Prompt, Tests: f.required("tests"), Stop: f.list("stop_tokens")}
	if f.has("test") && f.text("test") != task.Program.Tests {
		f.fail(errors.New(`"test" differs from "tests", and only "tests" would be run`))
	}
	if slices.Contains(task.Program.Stop, "") {
		f.fail(errors.New(`"stop_tokens" has an empty text, which would cut every completion to nothing`))
	}
	task.Program.check(f)
}
