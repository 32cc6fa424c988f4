package datasets

// Cases is a Python program that is graded on inputs with expected outputs, as in APPS.
type Cases struct {
	// EntryPoint is the function, or method of class Solution, to call. If it is empty the program
	// reads standard input and writes standard output.
	EntryPoint string
	Tests      []Case
}

// Case is one test. With an entry point, Input is a JSON array of arguments and Output is the
// expected JSON value; without one, both are plain text.
type Case struct {
	Input, Output string
}

// digested returns what goes into a task's Digest.
func (c *Cases) digested() []string {
	texts := []string{"cases", c.EntryPoint}
	for _, test := range c.Tests {
		texts = append(texts, test.Input, test.Output)
	}
	return texts
}
