package datasets

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/textfile"
)

// liveCodeBenchFormat is LiveCodeBench's code generation: its own rows, or SandboxFusion's copy of them.
var liveCodeBenchFormat = Format{
	Name: "livecodebench", Read: readLiveCodeBench,
	Fields: []string{"question_id", "question_content", "starter_code", "public_test_cases", "private_test_cases", "content", "test", "labels"},
	Recognizes: func(f *Row) bool {
		return f.has("question_content") && f.First("public_test_cases", "private_test_cases") != "" ||
			f.has("content") && bytes.HasPrefix(f.Fields["test"], []byte(`"eJ`))
	},
}

const (
	liveCodeBenchTimeout = 6 * time.Second

	// These are LiveCodeBench's words to a chat model.
	expertProgrammer = "You are an expert Python programmer. You will be given a question (problem specification) and will generate " +
		"a correct Python program that matches the specification and passes all tests."
	withStarterCode = "You will use the following starter code to write the solution to the problem and enclose your code within delimiters."
	withoutStarter  = "Read the inputs from stdin solve the problem and write the answer to stdout (do not directly test on the sample inputs). " +
		"Enclose your code within delimiters as follows. Ensure that when the python program runs, it reads the inputs, runs the algorithm " +
		"and writes output to STDOUT."
)

func contestPrompt(question, starter string) string {
	format := withStarterCode
	if starter == "" {
		format, starter = withoutStarter, "# YOUR CODE HERE"
	}
	return "### Question:\n" + question + "\n\n### Format: " + format + "\n```python\n" + starter +
		"\n```\n\n### Answer: (use the provided format with backticks)\n\n"
}

func readLiveCodeBench(f *Row, task *Task) {
	task.Timeout, task.Verbatim = liveCodeBenchTimeout, true
	if !f.has("question_content") {
		readSandboxFusion(f, task)
		return
	}
	id, err := f.Scalar("question_id")
	f.fail(err)
	if id != "" && id != task.ID && f.First(textfile.IDNames...) != "" {
		task.Aliases = []string{task.ID}
	}
	task.ID = cmp.Or(id, task.ID)
	task.Prompt = contestPrompt(f.required("question_content"), f.text("starter_code"))
	task.Messages = []Message{{Role: "system", Content: expertProgrammer}}
	for _, name := range []string{"platform", "contest_date"} {
		task.setLabel(name, f.text(name))
	}
	metadata, _ := textfile.ParseFields(f.Unwrapped("metadata")) // It is empty for programs that read standard input.
	function, _ := metadata.Text("func_name")
	if !f.has("private_test_cases") {
		f.fail(errors.New(`"private_test_cases" is missing`))
	}
	public, err := liveTests(f.Fields, "public_test_cases", function)
	f.fail(err)
	private, err := liveTests(f.Fields, "private_test_cases", function)
	f.fail(err)
	if len(public)+len(private) == 0 {
		f.fail(fmt.Errorf("%w: it has no tests", errUngradable))
	}
	digest := sha256.New()
	for _, test := range private {
		_, _ = fmt.Fprintf(digest, "%d:%s%d:%s", len(test.Input), test.Input, len(test.Output), test.Output)
	}
	row := task.Row
	task.Cases = &Cases{
		EntryPoint: function, Evaluator: LiveCodeBench, Tests: public, packedDigest: fmt.Sprintf("%x", digest.Sum(nil)),
		packed: func() ([]Case, error) {
			fields, _ := textfile.ParseFields(row) // It has been parsed before.
			return liveTests(fields, "private_test_cases", function)
		},
	}
}

func readSandboxFusion(f *Row, task *Task) {
	task.Prompt = f.required("content")
	labels, _ := textfile.ParseFields(f.Unwrapped("labels")) // They are optional.
	if id, _ := labels.Text("task_id"); id != "" {
		task.Aliases = []string{id}
		if _, question, found := strings.Cut(id, "/"); found {
			task.Aliases = append(task.Aliases, question)
		}
	}
	text, err := unpackTests(f.text("test"))
	if err != nil {
		f.fail(fmt.Errorf(`"test": %w`, err))
		return
	}
	if task.Cases = f.inputsAndOutputs("test", text, false); task.Cases != nil {
		task.Cases.Evaluator = LiveCodeBench
	}
}

// liveTest is one test as LiveCodeBench writes it. Training sets made from it name the function in each.
type liveTest struct {
	Input, Output *string
	TestType      string
	Metadata      struct {
		Function string `json:"func_name"`
	}
}

// liveTests reads a field that holds a list of tests, as JSON or packed.
func liveTests(row textfile.Fields, name, function string) (cases []Case, err error) {
	text := bytes.TrimSpace(row.Unwrapped(name))
	if len(text) == 0 {
		return nil, nil
	}
	if text[0] != '[' {
		text, err = unpackTests(string(text))
	}
	var tests []liveTest
	if err == nil {
		err = json.Unmarshal(text, &tests)
	}
	if err == nil {
		cases, err = liveCases(tests, function)
	}
	if err != nil {
		return nil, fmt.Errorf("%q: %w", name, err)
	}
	return cases, nil
}

func liveCases(tests []liveTest, function string) (cases []Case, err error) {
	for i, test := range tests {
		switch {
		case test.Input == nil || test.Output == nil:
			return nil, fmt.Errorf(`test %d lacks its "input" or its "output"`, i)
		case function == "" && test.TestType == "functional":
			return nil, fmt.Errorf(`test %d is a call, but "metadata" has no "func_name"`, i)
		case function == "":
			cases = append(cases, Case{*test.Input, *test.Output})
		default:
			call, err := callByLines(*test.Input, *test.Output)
			if err != nil {
				return nil, fmt.Errorf("%w: test %d: %w", errUngradable, i, err)
			}
			cases = append(cases, call)
		}
	}
	return cases, nil
}

// callByLines reads a call whose input has one JSON argument on each line, and whose output is JSON.
func callByLines(input, output string) (Case, error) {
	var arguments []string
	for line := range strings.Lines(strings.TrimSpace(input)) {
		arguments = append(arguments, strings.TrimSpace(line))
	}
	for _, value := range append(arguments, output) {
		if !json.Valid([]byte(value)) {
			return Case{}, fmt.Errorf("%.40q is not JSON", value)
		}
	}
	return Case{"[" + strings.Join(arguments, ",") + "]", compact([]byte(output))}, nil
}

// setLabel adds to the task's metadata.
func (t *Task) setLabel(name, value string) {
	if value == "" {
		return
	}
	if t.Metadata == nil {
		t.Metadata = map[string]string{}
	}
	t.Metadata[name] = value
}
