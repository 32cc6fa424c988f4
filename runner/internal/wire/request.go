package wire

// Request is the first message of a stream, or follows the Response to a Plain one. Exactly one of its pointers is set. The agent answers
// with a Response. The host stops a running command by closing its side of the stream.
type Request struct {
	// Cell names the cell that carries out Open, Exec, Shell, Terminal, Put, Get, Unlink and Volatile.
	Cell string `json:"cell,omitempty"`

	Hello    *Hello    `json:"hello,omitempty"`
	Python   *Python   `json:"python,omitempty"`
	Open     *Cell     `json:"open,omitempty"`
	Exec     *Command  `json:"exec,omitempty"`
	Shell    *Command  `json:"shell,omitempty"`
	Terminal *Command  `json:"terminal,omitempty"`
	Put      *Put      `json:"put,omitempty"`
	Get      *Get      `json:"get,omitempty"`
	Unlink   *Unlink   `json:"unlink,omitempty"`
	Volatile *Volatile `json:"volatile,omitempty"`
	Layer    *Layer    `json:"layer,omitempty"`
	Changes  *Changes  `json:"changes,omitempty"`
	Listen   *Listen   `json:"listen,omitempty"`
}

// Plain reports whether nothing follows the request or its Response.
func (r *Request) Plain() bool {
	return r.Terminal == nil && r.Put == nil && r.Get == nil && r.Layer == nil
}

// Hello opens a session. An agent on its own kernel sets the clock and reseeds from it.
type Hello struct {
	Version  int    `json:"version"`
	UnixNano int64  `json:"unix_nano"`
	Entropy  []byte `json:"entropy"`
}

// Python runs main() of the warm source in a fork of the warm interpreter, with Input readable on
// descriptor 3. Whatever the fork started is killed when it ends.
type Python struct {
	Input []byte `json:"input"`
	Stdin []byte `json:"stdin,omitempty"`
	// Tests, if set, is the Input of a second fork that sees only the pristine image and is out of
	// the first one's reach. Descriptor 4 joins the two, and the Response is the judge's.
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
}

// Command is a program for Exec, or a Script for Shell; for Terminal, Script is the value of TERM.
// Env, Dir and User matter to Shell only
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
}

// Keys are what follows a Terminal request, one message after another: typing, or a new size.
// What the terminal shows follows the Response, in chunks. It runs an interactive shell in the
// folder, and with the exported variables, of the cell's own.
type Keys struct {
	Typed   []byte `json:"typed,omitempty"`
	Rows    uint16 `json:"rows,omitempty"`
	Columns uint16 `json:"columns,omitempty"`
}

// Put unpacks the tar that follows the Request, in chunks, into Dir.
type Put struct {
	Dir string `json:"dir"`
	// Layer says that the tar is an OCI layer, whose whiteouts delete.
	Layer bool `json:"layer,omitempty"`
	// Clear names a path to empty or remove first.
	Clear string `json:"clear,omitempty"`
	// Keep holds patterns of names. What matches one below Clear is neither removed nor unpacked,
	// and comes back in Changes if the tar's version differs. A pattern that begins with "+" applies
	// only to paths that do not exist yet.
	Keep []string `json:"keep,omitempty"`
}

// Get packs Path, under its last element, into a tar that follows the Response, in chunks.
type Get struct {
	Path string `json:"path"`
}

// Unlink removes the symbolic links that are not the image's and that lead, as the cell sees it,
// into one of Folders. They come back as Changes. The agent fills in Links.
type Unlink struct {
	Folders []string `json:"folders"`
	Links   []string `json:"links,omitempty"`
}

// Volatile asks a nested cell what it holds outside the disk, apart from its shell.
type Volatile struct{}

// Layer packs all that differs from the image into an OCI layer, which follows as for Get.
type Layer struct{}

// Changes lists what changed since the last Changes.
type Changes struct {
	Max int `json:"max"`
}

// Listen opens a loopback port. Each connection to it becomes a stream to the host that starts
// with this same message.
type Listen struct {
	Port int `json:"port"`
}

// Response answers a Request.
type Response struct {
	// Error says that the request could not be carried out.
	Error string `json:"error,omitempty"`
	// Missing goes with an Error about a path that does not exist.
	Missing bool `json:"missing,omitempty"`
	// Broken names the limit that the sandbox's processes broke, or is Crashed.
	Broken string `json:"wrecked,omitempty"`

	// ExitCode is 128 plus the signal's number for a process that was killed.
	ExitCode int    `json:"exit_code,omitempty"`
	Stdout   Output `json:"stdout,omitzero"`
	Stderr   Output `json:"stderr,omitzero"`

	Changes []Change `json:"changes,omitempty"`
	// More counts the changes beyond Changes.Max.
	More int `json:"more,omitempty"`
	// Volatile answers the request of that name in a few words, and is empty for nothing.
	Volatile string `json:"volatile,omitempty"`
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
