package datasets

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// evalPlusFormat is HumanEval+ and MBPP+: as released, with inputs for the reference solution, or as on
// Hugging Face, with a test program that holds the inputs and the results.
var evalPlusFormat = Format{
	Name: "evalplus", Read: readEvalPlus,
	Fields:  []string{"prompt", "entry_point", "canonical_solution", "base_input", "plus_input", "atol", "test", "code", "test_list", "test_imports"},
	Ignores: []string{"contract", "assertion"},
	Recognizes: func(f *Row) bool {
		return f.has("base_input") || f.has("plus_input") && f.has("canonical_solution") ||
			(f.has("entry_point") || f.has("test_list")) && loopOverInputs.Match(lastBytes(f.Fields["test"], 400))
	},
}

const (
	// evalPlusCallTimeout is the least time that one call gets, and evalPlusTimeout the most for a whole task.
	evalPlusCallTimeout = time.Second
	evalPlusTimeout     = time.Minute

	// selfContained is EvalPlus's and BigCodeBench's instruction to a chat model.
	selfContained = "Please provide a self-contained Python script that solves the following problem in a markdown code block:"
)

var (
	// loopOverInputs matches, in JSON, the end of the test programs that EvalPlus generates.
	loopOverInputs = regexp.MustCompile(`for i, (?:inp|\(inp, exp\)) in enumerate\((?:inputs|zip\(inputs, results\))\):(?:\\r)?\\n +(?:assertion\(|assert _poly\()`)
	// findZero mends HumanEval/32's test program, which no function can pass, by the evaluator's own rule for that task.
	findZero = strings.NewReplacer("assert _poly(*candidate(*inp), inp) <=", "assert abs(_poly(*inp, candidate(*inp))) <=")
)

func lastBytes(text []byte, n int) []byte { return text[max(0, len(text)-n):] }

func readEvalPlus(f *Row, task *Task) {
	number, _ := strconv.Atoi(strings.TrimPrefix(task.ID, "Mbpp/"))
	switch {
	case f.has("base_input") || f.has("plus_input"):
		readEvalPlusInputs(f, task)
		if strings.HasPrefix(task.ID, "Mbpp/") || f.has("assertion") {
			task.Function.Inputs.MBPP = number
		} else {
			number = 0
		}
	case f.has("test_list"):
		readMBPP(f, task)
		task.Function.BaseTests = task.Function.Tests
		task.Function.Tests = strings.Join(append(f.list("test_imports"), f.required("test")), "\n")
		task.Timeout = evalPlusTimeout
	default:
		readHumanEval(f, task)
		task.Function.Tests, task.Timeout, number = findZero.Replace(task.Function.Tests), evalPlusTimeout, 0
	}
	if number > 0 {
		task.Aliases = slices.DeleteFunc([]string{fmt.Sprint(number), fmt.Sprint("Mbpp/", number)}, func(id string) bool { return id == task.ID })
	}
	// A test program calls the reference where the results are too large to write down, and so to copy.
	task.Function.OneProcess = strings.Contains(task.Function.Tests, "ref_func(*inp)")
	task.Function.Instruction, task.Function.Sanitize, task.Function.Offered = selfContained, true, []string{"numpy"}
}

func readEvalPlusInputs(f *Row, task *Task) {
	task.Prompt, task.Reference, task.Timeout = f.required("prompt"), f.required("canonical_solution"), evalPlusCallTimeout
	base, plus := f.calls("base_input"), f.calls("plus_input")
	if len(base)+len(plus) == 0 {
		f.fail(errors.New(`"base_input" and "plus_input" are empty`))
	}
	tolerance, err := f.Scalar("atol")
	f.fail(err)
	inputs := &Inputs{Calls: "[" + strings.Join(append(base, plus...), ",") + "]", Base: len(base)}
	if inputs.Tolerance, err = strconv.ParseFloat(cmp.Or(tolerance, "0"), 64); err != nil || !(inputs.Tolerance >= 0 && inputs.Tolerance < 1e300) {
		f.fail(fmt.Errorf(`"atol" must be a number from 0 up, not %.40q`, tolerance))
	}
	task.Function = &Function{Prefix: task.Prompt, EntryPoint: f.pythonName("entry_point"), Inputs: inputs}
}

// calls reads a list of lists of arguments, and returns each as JSON. One MBPP+ task has {} for none.
func (f *Row) calls(name string) (calls []string) {
	var lists []json.RawMessage
	text := f.Unwrapped(name)
	if text != nil && string(text) != "{}" && json.Unmarshal(text, &lists) != nil ||
		slices.ContainsFunc(lists, func(list json.RawMessage) bool { return list[0] != '[' }) {
		f.fail(fmt.Errorf("%q must be a list of lists of arguments", name))
	}
	for _, list := range lists {
		calls = append(calls, compact(list))
	}
	return calls
}
