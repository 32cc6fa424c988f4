package datasets

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

var (
	// testsName matches the name of a field that holds tests, in lower case with its words joined by "_".
	testsName = regexp.MustCompile(`^(?:` +
		`(?:\w+_)?(?:(?:unit|doc|py)?tests?|testcases?|testsuites?|assert|asserts|assertions?)` +
		`(?:_(?:list|cases?|code|suites?|scripts?|programs?|files?|func|functions?|inputs?|outputs?|ios?|patch|harness|plus|extra|hidden|private|public|str|json|v?\d+))*` +
		`|(?:plus|base|extra|hidden|private|public)_inputs?|inputs?_outputs?|io_pairs|verification_info|eval_script|checker|(?:fail|pass)_to_pass)$`)
	// aboutTests matches the name of a field that counts tests, or tells how they went.
	aboutTests = regexp.MustCompile(`^(?:n|num|number|count|has|is|use|passed|failed|prompt)_`)
	wordStart  = regexp.MustCompile(`([a-z\d])([A-Z])|[- .]`)

	// containers are the fields in which training sets keep more fields.
	containers = []string{"metadata", "meta", "extra_info", "info", "ground_truth", "reward_model"}
)

// unreadTests returns the name of a field that holds tests and that the format does not know, or "".
// It looks inside containers only if the format has no tests of its own, as they are then no copy.
func (f *Row) unreadTests(format *Format) string {
	var found []string
	for name, value := range f.Fields {
		if holdsTests(name, value) && !slices.Contains(format.Fields, name) && !slices.Contains(format.Ignores, name) {
			found = append(found, name)
		}
	}
	if len(found) == 0 && (format.Name == "answer" || format.Name == "math" || format.Name == "prompt") {
		for _, container := range containers {
			inner, _ := textfile.ParseFields(f.Unwrapped(container)) // What is no object has no fields.
			for _, name := range slices.Sorted(maps.Keys(inner)) {
				if holdsTests(name, inner[name]) {
					return container + "." + name
				}
			}
		}
	}
	slices.Sort(found)
	return strings.Join(found, `", "`)
}

func holdsTests(name string, value json.RawMessage) bool {
	// Most names are turned away here, which is far quicker than the patterns.
	lower := strings.ToLower(name)
	if !slices.ContainsFunc([]string{"test", "assert", "input", "pairs", "verif", "script", "check", "pass"}, func(s string) bool { return strings.Contains(lower, s) }) {
		return false
	}
	name = strings.ToLower(wordStart.ReplaceAllString(name, "${1}_${2}"))
	return testsName.MatchString(name) && !aboutTests.MatchString(name) && !isBlank(value, 0)
}

// isBlank reports whether a value is too little to be a test: a number, a flag, or nothing but empty
// texts, lists and objects. Any of those may be written inside a string, as in a table.
func isBlank(value json.RawMessage, depth int) bool {
	const longest = 1 << 10
	var decoded any
	if value = bytes.TrimSpace(value); len(value) > longest || json.Unmarshal(value, &decoded) != nil {
		return false
	}
	var items []any
	switch v := decoded.(type) {
	case string:
		_, notFlag := strconv.ParseBool(v)
		return strings.TrimSpace(v) == "" || depth == 0 && (notFlag == nil || v == "None" || isBlank([]byte(v), 0))
	case []any:
		items = v
	case map[string]any:
		items = slices.Collect(maps.Values(v))
	default:
		return depth == 0 || v == nil
	}
	return !slices.ContainsFunc(items, func(item any) bool {
		text, _ := json.Marshal(item) // It has just been decoded.
		return !isBlank(text, depth+1)
	})
}

// CheckUnread refuses a task whose row has tests that its format does not read. Its score would
// not be the one that its authors give.
func (t *Task) CheckUnread() error {
	switch {
	case t.Unread == "":
		return nil
	case t.Checks() == NoChecks:
		return fmt.Errorf(`task %q has tests in "%s", which no format reads in such a row: grade it with --grader FILE.py`, t.ID, t.Unread)
	}
	return fmt.Errorf(`task %q has tests in "%s", which the format %s does not read: grade it with --grader FILE.py, `+
		"or pass --dataset-format %[3]s to leave them out", t.ID, t.Unread, t.Format)
}
