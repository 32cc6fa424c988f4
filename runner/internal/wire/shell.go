package wire

// A Shell request whose Argv is one of these acts on the shell's state, and runs no step.
const (
	// ShellLogin gives the first shell what the image's start-up files set up. If it is stopped, that is
	// what they have set up so far.
	ShellLogin = "login"
	// ShellDescribe answers, in Stdout, with a script that gives another shell this one's state.
	ShellDescribe = "describe"
	// ShellRestore has the first shell begin with Stdin, a script from ShellDescribe.
	ShellRestore = "restore"
	// ShellAhead starts a process that the first step may take for its shell. It is no first request: the next one is.
	ShellAhead = "ahead"
	// ShellEnd ends the shell but not its jobs, and forgets its state. The next request begins a new one.
	ShellEnd = "end"
)
