package datasets

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/textfile"
)

// verlFormat is a row of verl's training files. The kind of its ground truth says how it is graded. One
// of no known kind is left to the user's grader, as verl leaves it to a reward function.
var verlFormat = Format{
	Name: "verl", Fields: []string{"prompt", "reward_model", "data_source", "ability"}, Read: readVerl,
	Recognizes: func(f *Row) bool { return f.has("reward_model") && f.has("prompt") },
}

const groundTruth = "reward_model.ground_truth"

// pythonRecord matches the start of a dict, or of a list of them, as Python prints it.
var pythonRecord = regexp.MustCompile(`^\[?\s*\{\s*(?:'\w+'|"\w+")\s*:`)

func readVerl(f *Row, task *Task) {
	f.prompt(task, "prompt")
	task.Verbatim = true
	task.setLabel("data_source", f.text("data_source"))
	task.setLabel("ability", f.text("ability"))
	reward, err := textfile.ParseFields(f.Unwrapped("reward_model"))
	if err != nil {
		f.fail(errors.New(`"reward_model" must be an object with a "ground_truth"`))
		return
	}
	if style, _ := reward.Text("style"); style == "model" {
		return
	}
	truth := bytes.TrimSpace(reward.Unwrapped("ground_truth"))
	if unpacked, err := unpackTests(string(truth)); err == nil {
		truth = unpacked
	}
	var texts []string
	switch {
	case len(truth) == 0 || string(truth) == "[]":
		f.fail(fmt.Errorf("%w: %s is empty", errUngradable, groundTruth))
	case json.Unmarshal(truth, &texts) == nil && len(texts) > 0:
		f.textTruth(task, texts)
	case pythonRecord.Match(truth):
		f.structuredTruth(task, truth)
	default:
		f.textTruth(task, []string{string(truth)})
	}
}

// testProgram matches tests that need a runner such as pytest. They are no answer, and are left to the user's grader.
var testProgram = regexp.MustCompile(`(?m)^[ \t]*(?:def \w+\(|(?:self\.)?assert\w*[ (])`)

// textTruth reads assertions, or else answers of which any one is right.
func (f *Row) textTruth(task *Task, texts []string) {
	isTest := func(text string) bool {
		return strings.HasPrefix(text, "assert ") || strings.Contains(text, "\nassert ")
	}
	if slices.ContainsFunc(texts, isTest) {
		f.assertionTruth(task, texts)
		return
	}
	if ability := task.Metadata["ability"]; ability == "code" || ability == "coding" || slices.ContainsFunc(texts, testProgram.MatchString) {
		return
	}
	if slices.Contains(texts, "") {
		f.fail(fmt.Errorf("%w: %s has an empty answer", errUngradable, groundTruth))
	}
	task.Answer, task.Reference = &Answer{Value: texts[0], Others: texts[1:]}, `\boxed{`+texts[0]+`}`
}

func (f *Row) assertionTruth(task *Task, tests []string) {
	asserts := slices.DeleteFunc(strings.Split(strings.Join(tests, "\n"), "\n"), func(line string) bool { return !strings.Contains(line, "assert") })
	entry := entryPoint("", asserts)
	if call := checkCall.FindStringSubmatch(strings.Join(tests, "\n")); call != nil {
		entry = call[1]
	}
	if entry == "" {
		f.fail(fmt.Errorf("%s calls no function to test", groundTruth))
	}
	task.Function, task.Timeout = &Function{EntryPoint: entry, Tests: strings.Join(tests, "\n") + "\n", Sanitize: true}, mbppTimeout
}

var checkCall = regexp.MustCompile(`(?m)^check\((` + pythonName + `)`)

// structuredTruth reads the kinds of tests that verl and the training sets made for it have.
func (f *Row) structuredTruth(task *Task, truth []byte) {
	var list []liveTest
	if json.Unmarshal(truth, &list) == nil && list[0].Input != nil {
		function := list[0].Metadata.Function
		tests, err := liveCases(list, function)
		if err != nil {
			f.fail(fmt.Errorf("%s: %w", groundTruth, err))
		}
		task.Cases, task.Timeout = &Cases{EntryPoint: function, Tests: tests}, liveCodeBenchTimeout
		return
	}
	fields, _ := textfile.ParseFields(truth) // What is no object has none of these fields.
	inner := &Row{Fields: fields}
	defer func() { f.fail(inner.err) }()
	targets, _ := fields.List("target")
	switch {
	case inner.has("assert_case"):
		f.assertionTruth(task, inner.list("assert_case"))
	case inner.has("functional"):
		f.assertionTruth(task, []string{inner.required("functional")})
	case inner.has("test_code") && inner.has("entry_point"):
		task.Function = f.methodTests(inner.text("import_prefix"), inner.text("entry_point"), inner.text("test_code"))
		task.Timeout = mbppTimeout
	case inner.has("inputs") || bytes.Contains(truth, []byte(`"inputs"`)) && fields == nil:
		task.Cases, task.Timeout = f.inputsAndOutputs(groundTruth, truth, !strings.Contains(task.Prompt, "class Solution")), liveCodeBenchTimeout
	case len(fields) == 1 && len(targets) > 0:
		f.textTruth(task, targets)
	}
}
