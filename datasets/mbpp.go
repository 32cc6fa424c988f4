package datasets

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"
)

// mbppFormat is a description of a function, with a list of assertions.
var mbppFormat = Format{
	Name: "mbpp", Fields: []string{"text", "prompt", "code", "test_list", "test_imports", "test_setup_code"}, Read: readMBPP,
	Ignores:    []string{"challenge_test_list"},
	Recognizes: func(f *Row) bool { return f.has("test_list") },
}

const (
	// mbppTimeout leaves room for the slowest reference solution, that of task 123.
	mbppTimeout = 20 * time.Second

	// mbppTestsIntro stands between an MBPP task's description and its assertions.
	mbppTestsIntro = "\nYour code should pass these tests:\n\n"
)

var (
	definition = regexp.MustCompile(`(?m)^def\s+(` + pythonName + `)`)
	// call matches a call of a plain name, or else a string or a method, which only get in the way.
	call = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\.\s*` + pythonName + `|(` + pythonName + `)\s*\(`)

	// wrappers are what an assertion puts around the call that it tests.
	wrappers = strings.Fields("assert not set frozenset sorted list tuple dict str int float bool len abs round all any isinstance type")
)

func readMBPP(f *Row, task *Task) {
	asserts := f.list("test_list")
	if len(asserts) == 0 {
		f.fail(errors.New(`"test_list" is empty`))
	}
	description := cmp.Or(f.First("text"), "prompt")
	task.Prompt = strings.TrimSpace(f.required(description)) + mbppTestsIntro + strings.Join(asserts, "\n") + "\n"
	task.Reference = f.text("code")
	task.Timeout = mbppTimeout

	lines := f.list("test_imports")
	if setup := f.text("test_setup_code"); setup != "" {
		lines = append(lines, strings.ReplaceAll(setup, "\r\n", "\n"))
	}
	entry := entryPoint(task.Reference, asserts)
	if entry == "" {
		f.fail(errors.New(`"test_list" calls no function to test`))
	}
	task.Function = &Function{EntryPoint: entry, Tests: strings.Join(append(lines, asserts...), "\n") + "\n"}
}

// entryPoint returns the first function that the assertions call and the reference defines. Without
// one, it is the first that they call which is not a mere wrapper.
func entryPoint(reference string, asserts []string) string {
	defined := map[string]bool{}
	for _, match := range definition.FindAllStringSubmatch(reference, -1) {
		defined[match[1]] = true
	}
	fallback := ""
	for _, match := range call.FindAllStringSubmatch(strings.Join(asserts, "\n"), -1) {
		name := match[1]
		if defined[name] {
			return name
		}
		if fallback == "" && !slices.Contains(wrappers, name) {
			fallback = name
		}
	}
	return fallback
}
