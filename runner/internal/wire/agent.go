package wire

// The folders of a sandbox that has an installed agent. Neither is on its disk.
const (
	AgentDir   = "/.agent"
	AgentFiles = AgentDir + "/files"
	AgentHome  = AgentDir + "/home"
)

// ModelPort is the port on the guest's loopback at which an agent finds its model.
const ModelPort = 63127

// MaxCalls is the most bytes that the guest holds of the bodies of unanswered calls.
const MaxCalls = 48 << 20

// Agent is an operation on a cell's installed agent, of which it has one at a time.
type Agent struct {
	// Start, if set, replaces the agent, and is answered at once. Otherwise the answer comes when the
	// agent has ended, with Done and as for an Exec, or when the host closes the stream.
	Start *Command `json:"start,omitempty"`
	// Env holds those of Start's variables that the image's start-up files do not replace.
	Env []string `json:"env,omitempty"`
	// Kill ends the agent's first process. With Commands it also ends those below it, but not any that have left their parents.
	Kill     bool `json:"kill,omitempty"`
	Commands bool `json:"commands,omitempty"`
}

// Model is an operation on the calls that have come to ModelPort: HTTP requests, numbered from 1. The guest holds each
// until it is answered or its caller hangs up, and so across a snapshot.
type Model struct {
	Op   ModelOp `json:"op"`
	Call int     `json:"call,omitempty"`
}

// ModelOp is what a Model does.
type ModelOp int

// The values of ModelOp.
const (
	// ModelOpen drops the calls that are held, and takes new ones. ModelClose drops them, and takes no more.
	ModelOpen ModelOp = iota
	ModelClose
	// ModelNext waits for a call above Call. It answers with its number as Serial and its first line
	// as Data, and the body follows in chunks.
	ModelNext
	// ModelAnswer sends the caller the HTTP response that follows in chunks. Done says that it was still waiting.
	ModelAnswer
	// ModelForeign answers with Done if the call is not from the process that made the first.
	ModelForeign
)
