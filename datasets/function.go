package datasets

// Function is Python code that is graded by a test program, as in HumanEval and MBPP.
type Function struct {
	// Prefix is the code that a completion continues. The tests may use what it defines.
	Prefix string
	// EntryPoint is the name of the function under test.
	EntryPoint string
	// Tests runs after the candidate, and raises an exception unless the candidate is right.
	Tests string
}

// digested returns what goes into a task's Digest.
func (f *Function) digested() []string { return []string{"function", f.EntryPoint, f.Tests} }
