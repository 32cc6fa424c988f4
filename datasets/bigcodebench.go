package datasets

import (
	"cmp"
	"regexp"
	"strings"
	"time"
)

var bigCodeBenchFields = []string{
	"complete_prompt", "prompt", "instruct_prompt", "instruction", "code_prompt", "prompt_wo_doc", "entry_point", "test", "libs", "canonical_solution",
}

// bigCodeBenchFormat is BigCodeBench's Complete split: a function with a docstring, and a unittest class.
var bigCodeBenchFormat = Format{
	Name: "bigcodebench", Fields: bigCodeBenchFields,
	Recognizes: func(f *Row) bool { return isBigCodeBench(f) && f.First("complete_prompt", "prompt") != "" },
	Read: func(f *Row, task *Task) {
		task.Prompt = f.required(cmp.Or(f.First("complete_prompt"), "prompt"))
		readBigCodeBench(f, task, task.Prompt)
	},
}

// bigCodeBenchInstructFormat is its Instruct split, which asks for the same functions in prose. Rows hold both.
var bigCodeBenchInstructFormat = Format{
	Name: "bigcodebench-instruct", Fields: bigCodeBenchFields,
	Recognizes: func(f *Row) bool { return isBigCodeBench(f) && f.First("instruct_prompt", "instruction") != "" },
	Read: func(f *Row, task *Task) {
		task.Prompt = f.required(cmp.Or(f.First("instruction"), "instruct_prompt"))
		readBigCodeBench(f, task, f.text(f.First("code_prompt", "prompt_wo_doc", "complete_prompt", "prompt")))
	},
}

const bigCodeBenchTimeout = 4 * time.Minute

var (
	// bigCodeBenchOffers are the libraries of the evaluator's image that models most often choose unasked.
	bigCodeBenchOffers = strings.Fields("numpy pandas scipy sklearn matplotlib seaborn requests bs4 lxml dateutil pytz PIL psutil nltk yaml sympy")
	moduleName         = regexp.MustCompile(pythonName + `(?:\.` + pythonName + `)*`)
)

func isBigCodeBench(f *Row) bool {
	return f.has("test") && (f.has("libs") || f.has("complete_prompt") || f.has("instruct_prompt"))
}

func readBigCodeBench(f *Row, task *Task, prefix string) {
	task.Reference, task.Timeout = f.text("canonical_solution"), bigCodeBenchTimeout
	task.Function = &Function{
		Prefix: prefix, EntryPoint: f.pythonName("entry_point"), Tests: f.required("test"), Suite: "TestCases", OneProcess: true,
		Instruction: selfContained, Sanitize: true, Offered: bigCodeBenchOffers,
		// On Hugging Face, this list is text in Python's syntax.
		Modules: moduleName.FindAllString(string(f.Unwrapped("libs")), -1),
	}
}
