package datasets

// Cases is a Python program that is graded on inputs with expected outputs, as in APPS.
type Cases struct {
	// EntryPoint is the function, or method of class Solution, to call. If it is empty the program
	// reads standard input and writes standard output.
	EntryPoint string
	Evaluator  Evaluator
	// Tests are all of them, unless the task has packed ones: see All.
	Tests []Case

	// packed, if set, unpacks the further tests, which would not fit in memory for a whole dataset.
	packed func() ([]Case, error)
	// packedDigest stands for them in the task's Digest.
	packedDigest string
}

// Evaluator names the evaluator by whose rules a program is run and its output compared.
type Evaluator string

// The evaluators. TACO's and verl's are derived from APPS's.
const (
	APPS          Evaluator = ""
	LiveCodeBench Evaluator = "livecodebench"
	CodeContests  Evaluator = "codecontests"
)

// Case is one test. With an entry point, Input is a JSON array of arguments and Output is the
// expected JSON value; without one, both are plain text.
type Case struct {
	Input, Output string
}

// All returns every test.
func (c *Cases) All() ([]Case, error) {
	if c.packed == nil {
		return c.Tests, nil
	}
	more, err := c.packed()
	return append(c.Tests[:len(c.Tests):len(c.Tests)], more...), err
}

// digested returns what goes into a task's Digest.
func (c *Cases) digested() []string {
	texts := []string{"cases", c.EntryPoint}
	for _, test := range c.Tests {
		texts = append(texts, test.Input, test.Output)
	}
	if c.Evaluator != APPS {
		texts = append(texts, string(c.Evaluator), c.packedDigest)
	}
	return texts
}
