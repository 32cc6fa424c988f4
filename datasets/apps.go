package datasets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// appsFormat is a contest problem, with inputs and expected outputs.
var appsFormat = Format{
	Name: "apps", Fields: []string{"question", "starter_code", "solutions", "input_output"}, Read: readAPPS,
	Recognizes: func(f *Row) bool { return f.has("input_output") },
}

const appsTimeout = 4 * time.Second

// appsTests is a row's "input_output". Values stay raw, since integers there outgrow any float.
type appsTests struct {
	Function string            `json:"fn_name"`
	Inputs   []json.RawMessage `json:"inputs"`
	Outputs  []json.RawMessage `json:"outputs"`
}

func readAPPS(f *Row, task *Task) {
	question, starter := f.required("question"), f.text("starter_code")
	if solutions := f.list("solutions"); len(solutions) > 0 {
		task.Reference = solutions[0]
	}
	task.Timeout = appsTimeout
	if task.Cases = f.inputsAndOutputs("input_output", f.Unwrapped("input_output"), !strings.Contains(starter, "class Solution")); task.Cases != nil {
		task.Prompt = appsPrompt(question, starter, task.Cases.EntryPoint)
	}
}

// inputsAndOutputs reads the text of a field with APPS's lists of inputs and outputs, and returns nil if it
// cannot. mayWrap is for a plain function, whose expected values may each be wrapped in a list.
func (f *Row) inputsAndOutputs(name string, text []byte, mayWrap bool) *Cases {
	tests, err := parseAPPSTests(name, text)
	if err != nil {
		f.fail(err)
		return nil
	}
	cases := &Cases{EntryPoint: tests.Function}
	wrapped := mayWrap && !slices.ContainsFunc(tests.Outputs, func(v json.RawMessage) bool { return len(items(v)) != 1 })
	for i, input := range tests.Inputs {
		var test Case
		switch output := tests.Outputs[i]; {
		case tests.Function == "":
			test = Case{streamText(input, "\n"), streamText(output, "\n")}
		case input[0] == '"' && output[0] == '"':
			test, err = callByLines(streamText(input, ""), streamText(output, ""))
		case input[0] == '"':
			test, err = callByLines(streamText(input, ""), string(output))
		case input[0] != '[':
			err = errors.New("its input is not a list of arguments")
		case wrapped:
			test = Case{compact(input), compact(items(output)[0])}
		default:
			test = Case{compact(input), compact(output)}
		}
		if err != nil {
			f.fail(fmt.Errorf("%w: test %d: %w", errUngradable, i, err))
			return nil
		}
		cases.Tests = append(cases.Tests, test)
	}
	return cases
}

// stringOrNonFinite matches the words that Python writes into JSON, and the strings in which they are only text.
var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|Infinity|NaN`)

func parseAPPSTests(name string, text []byte) (appsTests, error) {
	var tests appsTests
	hasNaN := false
	if text != nil && !json.Valid(text) {
		text = stringOrNonFinite.ReplaceAllFunc(text, func(word []byte) []byte {
			switch string(word) {
			case "Infinity":
				return []byte("1e999")
			case "NaN":
				hasNaN = true
				return []byte("null")
			}
			return word
		})
	}
	if text != nil {
		if err := json.Unmarshal(text, &tests); err != nil {
			return tests, fmt.Errorf(`%q must be a JSON object with the lists "inputs" and "outputs": %w`, name, err)
		}
	}
	switch {
	case len(tests.Inputs) != len(tests.Outputs):
		return tests, fmt.Errorf("%w: it has %d inputs and %d outputs", errUngradable, len(tests.Inputs), len(tests.Outputs))
	case len(tests.Inputs) == 0:
		return tests, fmt.Errorf("%w: it has no tests", errUngradable)
	case hasNaN:
		return tests, fmt.Errorf("%w: its tests hold NaN", errUngradable)
	case tests.Function != "" && !identifier.MatchString(tests.Function):
		return tests, fmt.Errorf("%w: %.40q is not the name of a Python function", errUngradable, tests.Function)
	}
	return tests, nil
}

func appsPrompt(question, starter, function string) string {
	prompt := strings.TrimSpace(question) + "\n\n"
	if function == "" {
		prompt += "Write a Python program that reads standard input and writes standard output.\n"
	} else {
		prompt += "Write Python code that defines `" + function + "` and returns the answer from it.\n"
	}
	if strings.TrimSpace(starter) != "" {
		prompt += "\nStart from this code:\n\n```python\n" + strings.Trim(starter, "\n") + "\n```\n"
	}
	return prompt
}

// items returns the elements of a JSON list, and nothing for any other value.
func items(value json.RawMessage) []json.RawMessage {
	var list []json.RawMessage
	_ = json.Unmarshal(value, &list)
	return list
}

// streamText renders what a program reads or writes. A list holds its lines, and a list in that, words.
func streamText(value json.RawMessage, separator string) string {
	var text string
	if json.Unmarshal(value, &text) == nil {
		return text
	}
	if value[0] != '[' {
		return string(value)
	}
	var parts []string
	for _, item := range items(value) {
		parts = append(parts, streamText(item, " "))
	}
	if text = strings.Join(parts, separator); separator == "\n" {
		text += "\n"
	}
	return text
}

func compact(value json.RawMessage) string {
	var b bytes.Buffer
	_ = json.Compact(&b, value) // It was parsed already.
	return b.String()
}
