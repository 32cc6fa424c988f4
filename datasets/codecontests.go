package datasets

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"
)

var codeContestsTests = []string{"public_tests", "private_tests", "generated_tests"}

// codeContestsFormat is a contest problem with three lists of tests on standard input.
var codeContestsFormat = Format{
	Name: "codecontests", Fields: append([]string{"name", "description", "solutions"}, codeContestsTests...), Read: readCodeContests,
	Recognizes: func(f *Row) bool { return f.has("description") && f.First(codeContestsTests...) != "" },
}

// codeContestsTimeout is the evaluator's, which does not use a problem's own limit: that was set for C++.
const codeContestsTimeout = 10 * time.Second

func readCodeContests(f *Row, task *Task) {
	task.Prompt, task.Timeout = appsPrompt(f.required("description"), "", ""), codeContestsTimeout
	if name := f.text("name"); name != "" && name != task.ID {
		task.Aliases = []string{name}
	}
	task.Cases = &Cases{Evaluator: CodeContests}
	for _, name := range codeContestsTests {
		for _, pair := range f.records(name, "input", "output") {
			task.Cases.Tests = append(task.Cases.Tests, Case{streamText(pair[0], "\n"), streamText(pair[1], "\n")})
		}
	}
	if len(task.Cases.Tests) == 0 {
		f.fail(fmt.Errorf("%w: it has no tests", errUngradable))
	}
	for _, pair := range f.records("solutions", "language", "solution") {
		if language := strings.Trim(string(pair[0]), `"`); language == "3" || language == "PYTHON3" {
			task.Reference = streamText(pair[1], "\n")
			break
		}
	}
}

// records reads two members of each object in a list. Hugging Face stores such a list as an object of lists.
func (f *Row) records(name, first, second string) (pairs [][2]json.RawMessage) {
	text := f.Unwrapped(name)
	var rows []map[string]json.RawMessage
	var columns map[string][]json.RawMessage
	switch {
	case text == nil:
		return nil
	case json.Unmarshal(text, &rows) == nil:
		for _, row := range rows {
			pairs = append(pairs, [2]json.RawMessage{row[first], row[second]})
		}
	case json.Unmarshal(text, &columns) == nil && len(columns[first]) == len(columns[second]) && (columns[first] != nil || len(columns) == 0):
		for i, value := range columns[first] {
			pairs = append(pairs, [2]json.RawMessage{value, columns[second][i]})
		}
	default:
		pairs = make([][2]json.RawMessage, 1)
	}
	if slices.ContainsFunc(pairs, func(pair [2]json.RawMessage) bool { return pair[0] == nil || pair[1] == nil }) {
		f.fail(fmt.Errorf("%q must have as many of %q as of %q", name, first, second))
		return nil
	}
	return pairs
}
