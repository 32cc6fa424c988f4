package wire

// Request is the first message of a stream, or follows the Response to a Plain one. Exactly one of its
// pointers is set, and the guest answers with a Response. Streams are served concurrently. The host
// stops a Stoppable request, or a download, by closing its side of the stream.
type Request struct {
	// Cell names the cell that carries out Open, Exec, Shell, Start, Control, Call, Agent, Put, Get, Volatile and Activity.
	Cell string `json:"cell,omitempty"`
	// Serial numbers a sandbox's commands, from 1. The guest fills it in on the way to the cell.
	Serial int `json:"serial,omitempty"`

	Hello    *Hello    `json:"hello,omitempty"`
	Clear    *Clear    `json:"clear,omitempty"`
	Python   *Python   `json:"python,omitempty"`
	Open     *Cell     `json:"open,omitempty"`
	Exec     *Command  `json:"exec,omitempty"`
	Shell    *Command  `json:"shell,omitempty"`
	Start    *Command  `json:"start,omitempty"`
	Control  *Control  `json:"control,omitempty"`
	Call     *Call     `json:"call,omitempty"`
	Agent    *Agent    `json:"agent,omitempty"`
	Model    *Model    `json:"model,omitempty"`
	Put      *Put      `json:"put,omitempty"`
	Get      *Get      `json:"get,omitempty"`
	Volatile *Volatile `json:"volatile,omitempty"`
	Layer    *Layer    `json:"layer,omitempty"`
	Changes  *Changes  `json:"changes,omitempty"`
	Arrange  *Arrange  `json:"arrange,omitempty"`
	Activity *Activity `json:"activity,omitempty"`
	// Listen opens the port. Each connection to it becomes a stream to the host that starts with the same Port.
	Listen *Port `json:"listen,omitempty"`
	// Dial connects to the port. After the Response, the stream carries the connection.
	Dial *Port `json:"dial,omitempty"`
}

// Plain reports whether the stream can take another request after this one, which got that response.
func (r *Request) Plain(response *Response) bool {
	switch {
	case r.Put != nil: // After a failure, some of the tar may be unread.
		return response.Error == "" && response.Broken == ""
	case r.Get != nil:
		return response.Broken == ""
	}
	return r.Dial == nil && r.Layer == nil
}

// Stoppable reports whether the request waits for a command's end. If the host closes the stream
// before then, the guest still answers. It first kills the command, unless that is an agent.
func (r *Request) Stoppable() bool {
	return r.Exec != nil || r.Shell != nil || r.Python != nil || r.Call != nil || r.Agent != nil
}

// Hello opens a session. A guest on its own kernel sets the clock and reseeds from it.
type Hello struct {
	Version  int    `json:"version"`
	UnixNano int64  `json:"unix_nano"`
	Entropy  []byte `json:"entropy"`
	// Calm says that the guest is about to be frozen as an environment's start. Such a Hello sets nothing.
	Calm bool `json:"calm,omitempty"`
}

// Python runs main() of the warm source in a fork of the warm interpreter, with Input readable on
// descriptor 3. Whatever the fork started is killed when it ends.
type Python struct {
	Input []byte `json:"input"`
	Stdin []byte `json:"stdin,omitempty"`
	// Tests, if set, is the Input of a second fork that sees only the pristine image and is out of
	// the first one's reach. Descriptor 4 joins the two, and the Response is the second's.
	Tests     []byte `json:"judge,omitempty"`
	MaxOutput int    `json:"max_output"`
}

// Cell is a group of confined processes with mounts of its own.
type Cell struct {
	// Nested gives the cell a process namespace, from which no other cell can be seen.
	Nested bool `json:"nested,omitempty"`
	// Pinned folders are made if need be, and cannot be renamed or removed from this cell.
	Pinned []string `json:"pinned,omitempty"`
	// Private folders are empty at first, and no other cell sees what is put in them.
	Private []string `json:"private,omitempty"`
	// Writable, if set, makes everything else read-only.
	Writable []string `json:"writable,omitempty"`
	// Locked paths are read-only.
	Locked []string `json:"locked,omitempty"`
	// Pristine paths show what the image has there, read-only. One that is a link, or missing, is left as it is.
	Pristine []string `json:"pristine,omitempty"`
	// Anchored folders are as Pinned ones, but are not made.
	Anchored []string `json:"anchored,omitempty"`
	// Verifier makes a cell that takes no Shell or Start, and traces each Exec.
	Verifier bool `json:"verifier,omitempty"`
	// Service names the Member whose root and network the cell has. SeesServices leaves ServicesDir uncovered.
	Service      string `json:"service,omitempty"`
	SeesServices bool   `json:"sees_services,omitempty"`
}

// Command is a program for Exec or Start, or a Script for Shell. Env, Dir and User matter to Shell only
// when the shell first starts.
type Command struct {
	Argv   []string `json:"argv,omitempty"`
	Script string   `json:"script,omitempty"`
	Env    []string `json:"env,omitempty"`
	Dir    string   `json:"dir,omitempty"`
	User   string   `json:"user,omitempty"`
	Stdin  []byte   `json:"stdin,omitempty"`
	// Random, if set, seeds the shell's $RANDOM first, which clones of a running shell would share.
	Random uint32 `json:"random,omitempty"`
	// Split keeps standard error apart from standard output.
	Split     bool `json:"split,omitempty"`
	MaxOutput int  `json:"max_output"`
	// Terminal gives Start a pseudo-terminal in place of pipes. With no Argv it runs an interactive
	// shell in the folder, and with the exported variables, of the cell's own. Script is then its TERM.
	Terminal bool `json:"terminal,omitempty"`
	// Trace is for an Exec in a Verifier cell.
	Trace Trace `json:"trace,omitzero"`
	// Daemon is for a Start.
	Daemon *Daemon `json:"daemon,omitempty"`
}

// Control is one operation on the process that Start answered with Serial. None waits for more than a
// moment: the host asks again for as long as a Response has no Data and is not Done.
type Control struct {
	Serial int `json:"serial"`
	Op     Op  `json:"op"`
	// FD is 0, 1 or 2, as the process sees it.
	FD      int    `json:"fd,omitempty"`
	Data    []byte `json:"data,omitempty"`
	Count   int    `json:"count,omitempty"`
	Signal  int    `json:"signal,omitempty"`
	Rows    uint16 `json:"rows,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
}

// Op is what a Control does.
type Op int

// The values of Op.
const (
	OpRead    Op = iota // Answer with up to Count bytes of FD as Data, or with Done at its end.
	OpWrite             // Write Data to FD, and answer with the Count that fitted.
	OpClose             // Close FD.
	OpResize            // Give the terminal Rows and Columns.
	OpSignal            // Send Signal to the process and all that it started.
	OpWait              // Answer with Done and ExitCode, once, if the process has ended.
	OpRelease           // Close all the descriptors, and forget the process.
)

// Put unpacks the tar that follows the Request, in chunks, into Dir.
type Put struct {
	Dir string `json:"dir"`
	// Layer says that the tar is an OCI layer, whose whiteouts delete.
	Layer bool `json:"layer,omitempty"`
	// Clear names a path to empty or remove first.
	Clear string `json:"clear,omitempty"`
}

// Get packs Path, under its last element, into a tar that follows the Response, in chunks.
type Get struct {
	Path string `json:"path"`
	// Collect, if set, changes what is sent. The request may then name no cell.
	Collect *Collect `json:"collect,omitempty"`
}

// Volatile asks a nested cell what it holds outside the disk, apart from its shell.
type Volatile struct {
	// Jobs asks only about the processes that the shell's steps have left running.
	Jobs bool `json:"jobs,omitempty"`
}

// Layer packs all that differs from the image into an OCI layer, which follows as for Get.
type Layer struct {
	// Build is for a Dockerfile's step, whose changes to /etc/hosts, hostname and resolv.conf are not kept.
	Build bool `json:"build,omitempty"`
	// Name, if set, has the guest remember this layer in place of the last.
	Name string `json:"name,omitempty"`
	// Since, beside a Name, asks for a diff.Stream of the edits to the layer of that name, and not for the tar.
	// If the guest does not remember that one, the edits copy nothing.
	Since string `json:"since,omitempty"`
}

// Changes lists what changed since the last Changes.
type Changes struct {
	Max int `json:"max"`
}

// Port is a TCP port on the guest's loopback.
type Port struct {
	Port int `json:"port"`
	// Host, for Dial, is another IPv4 address, or a name in the sandbox's /etc/hosts.
	Host string `json:"host,omitempty"`
}

// Response answers a Request.
type Response struct {
	// Error says that the request could not be carried out.
	Error string `json:"error,omitempty"`
	// Missing goes with an Error about a path that does not exist.
	Missing bool `json:"missing,omitempty"`
	// Broken names the limit that the sandbox's processes broke, or is Crashed.
	Broken string `json:"broken,omitempty"`

	// ExitCode is 128 plus the signal's number for a process that was killed.
	ExitCode int    `json:"exit_code,omitempty"`
	Stdout   Output `json:"stdout,omitzero"`
	Stderr   Output `json:"stderr,omitzero"`

	// Serial answers Start, and the other three answer a Control.
	Serial int    `json:"serial,omitempty"`
	Data   []byte `json:"data,omitempty"`
	Count  int    `json:"count,omitempty"`
	Done   bool   `json:"done,omitempty"`

	// Findings answers a traced Exec, and Guarded lists the entries of Trusts under which none of the
	// policy's files would have been held back.
	Findings []Finding `json:"findings,omitempty"`
	Guarded  []string  `json:"guarded,omitempty"`
	// Imported says that its Python tests have loaded the policy's code.
	Imported bool `json:"imported,omitempty"`

	Changes []Change `json:"changes,omitempty"`
	// More counts the changes beyond Changes.Max.
	More int `json:"more,omitempty"`
	// Volatile answers the request of that name in a few words, and is empty for nothing.
	Volatile string    `json:"volatile,omitempty"`
	Activity *Activity `json:"activity,omitempty"`
}

// Values of Response.Broken.
const (
	OutOfMemory  = "out_of_memory"
	ProcessLimit = "process_limit"
	DiskFull     = "disk_full"
	Crashed      = "crashed"
	// HostDiskFull is the one that is not the sandbox's fault.
	HostDiskFull = "host_disk_full"
)

// Output is the beginning and the end of what a process wrote. Bytes counts all of it.
type Output struct {
	Head  []byte `json:"head,omitempty"`
	Tail  []byte `json:"tail,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
}

// Change is a path that was "created", "changed" or "deleted".
type Change struct {
	Path string `json:"path"`
	Kind string `json:"kind"`
}
