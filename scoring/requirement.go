package scoring

// Requirement is a library or a tool without which a task cannot be graded.
type Requirement struct {
	// Name is how an error names it, as in "the Python module numpy".
	Name string
	// Probe is a command for sh, which exits with 0 if it is there.
	Probe string
}
