package datasets

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// humanEvalPackFormat is HumanEval in six languages, as HumanEval-X and HumanEvalPack publish it. Only a
// row's id tells its language. A Python row that names its entry point is of humanEvalFormat.
var humanEvalPackFormat = Format{
	Name: "humanevalpack", Fields: []string{"prompt", "declaration", "test", "import", "test_setup", "canonical_solution"},
	Ignores: []string{"example_test"}, Read: readHumanEvalPack,
	Recognizes: func(f *Row) bool {
		return f.has("declaration") && f.has("test") && (packLanguage(f) != "python" || !f.has("entry_point"))
	},
}

// packLanguages has each language by the start of its tasks' ids, with the evaluator's limit for one run.
var packLanguages = map[string]struct {
	extension string
	timeout   time.Duration
}{
	"cpp": {"cpp", time.Minute}, "go": {"go", 20 * time.Second}, "java": {"java", 10 * time.Second},
	"javascript": {"js", 10 * time.Second}, "rust": {"rs", 5 * time.Minute},
}

var (
	declaresPython = regexp.MustCompile(`(?m)^def (` + pythonName + `)\(.*:\s*$`)
	testifyCall    = regexp.MustCompile(`\bassert\.(\w+)\(`)
)

// packLanguage returns the start of a row's id in lower case, or "python" for a row that declares a Python function.
func packLanguage(f *Row) string {
	if declaration, _ := f.Text("declaration"); declaresPython.MatchString(declaration) {
		return "python"
	}
	id, _ := f.ID()
	language, _, _ := strings.Cut(id, "/")
	return strings.ToLower(language)
}

func readHumanEvalPack(f *Row, task *Task) {
	name := packLanguage(f)
	if declared := declaresPython.FindAllStringSubmatch(f.required("declaration"), -1); declared != nil {
		f.Fields["entry_point"], _ = json.Marshal(declared[len(declared)-1][1])
		readHumanEval(f, task)
		return
	}
	language, known := packLanguages[name]
	if !known {
		f.fail(errors.New(`a row with "declaration" and "test" tells its language by its id, which must start with CPP/, Go/, Java/, JavaScript/ or Rust/`))
	}
	task.Prompt, task.Reference, task.Timeout = f.required("prompt"), f.text("canonical_solution"), language.timeout
	if name == "rust" && strings.HasSuffix(strings.TrimSpace(task.Prompt), "*/") { // HumanEval-X keeps the signature apart.
		task.Prompt += f.text("declaration")
	}
	task.Program = &Program{Evaluator: HumanEvalPack, Language: language.extension, Prefix: task.Prompt, Tests: f.required("test")}
	task.Program.check(f)
	if name != "go" {
		return
	}
	// The prompt repeats "import". The grader moves every import to the top of the file.
	task.Program.Tests = f.required("test_setup") + "\n" + task.Program.Tests
	for _, call := range testifyCall.FindAllStringSubmatch(task.Program.Tests, -1) {
		if call[1] != "New" && call[1] != "Equal" {
			f.fail(fmt.Errorf(`"test" calls testify's assert.%s, and only assert.New and its Equal can be graded`, call[1]))
		}
	}
}
