package datasets

import "strconv"

// Function is Python code that is graded by a test program, as in HumanEval and MBPP, or by Inputs.
type Function struct {
	// Prefix is the code that a completion continues. The tests may use what it defines.
	Prefix string
	// EntryPoint is the name of the function or class under test.
	EntryPoint string
	// Tests runs after the candidate, and raises an exception unless the candidate is right.
	Tests string
	// BaseTests, if set, are the few from which Tests grew. They give the named score "base".
	BaseTests string
	// Suite, if set, names the unittest class that Tests defines. It runs in the candidate's module.
	Suite string
	// OneProcess says that the tests have to share the candidate's process.
	OneProcess bool
	// Inputs, if set, take the place of Tests.
	Inputs *Inputs

	// Instruction, if set, is how the benchmark's authors ask a chat model for the code.
	Instruction string
	// Sanitize says that its authors drop the examples of use from a chat model's code.
	Sanitize bool
	// Modules are those that the task needs, beside what Prefix and Tests import. Offered are those
	// that its evaluator has, and so a solution may use. Likely are those of them that it is invited to.
	Modules, Offered, Likely []string
}

// Inputs are arguments on which a function must return what the task's reference returns, by EvalPlus's rules.
type Inputs struct {
	// Calls is a JSON list of lists of arguments. The first Base of them are the original benchmark's.
	Calls string
	Base  int
	// Tolerance is how far a number may be off. With 0, floats may be off by a millionth.
	Tolerance float64
	// MBPP is the task's number there, which says what types its arguments have. It is 0 for HumanEval.
	MBPP int
}

// digested returns what goes into a task's Digest.
func (f *Function) digested() []string {
	texts := []string{"function", f.EntryPoint, f.Tests}
	if f.Inputs != nil {
		texts = append(texts, f.Inputs.Calls, strconv.FormatFloat(f.Inputs.Tolerance, 'g', -1, 64))
	}
	return texts
}
