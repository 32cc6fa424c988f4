package datasets

import "github.com/reprise/reprise/internal/splice"

// Program is code that is compiled and run together with its tests, by the tools of its language.
type Program struct {
	// Evaluator says whose rules apply: how the program is put together, compiled and judged.
	Evaluator Evaluator
	// Language is the usual extension of its files, such as "cpp" or "rs".
	Language string
	// Prefix is the code that a completion continues. It ends inside the function under test.
	Prefix string
	// Tests follows the completion. It may begin with the function's closing brace.
	Tests string
	// Stop lists the texts at which a completion of Prefix is cut.
	Stop []string
}

// The evaluators of a Program.
const (
	MultiPLE      Evaluator = "multipl-e"
	HumanEvalPack Evaluator = "humanevalpack"
)

// check refuses a row of whose prompt and tests no program could be made.
func (p *Program) check(f *Row) {
	if f.err == nil {
		_, f.err = splice.NewTask(splice.Syntaxes()[p.Language], p.Prefix, p.Tests, p.Stop)
	}
}

// digested returns what goes into a task's Digest.
func (p *Program) digested() []string {
	return append([]string{"program", string(p.Evaluator), p.Language, p.Tests}, p.Stop...)
}
