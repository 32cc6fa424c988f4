package wire

import "net/netip"

// ServicesDir holds the root file systems and the volumes of a sandbox's services. No cell sees into
// it unless it asks to, and what is written there is not listed as a change.
const ServicesDir = "/.services"

// Arrange sets a sandbox up for services. It may come in several parts, but before any cell that is to see them.
type Arrange struct {
	Files []Text `json:"files,omitempty"`
	// Members come after those whose network they have. The one whose Root is "/" is the sandbox itself.
	Members []Member `json:"members,omitempty"`
	// ProxyPort is opened, as by Listen, in each network namespace that is made.
	ProxyPort int `json:"proxy_port,omitempty"`
}

// Text is to be written to a Path in a Root, or to add to its end.
type Text struct {
	Root   string `json:"root"`
	Path   string `json:"path"`
	Text   string `json:"text"`
	Append bool   `json:"append,omitempty"`
}

// Member is the mounts and the network that all cells of one service have.
type Member struct {
	Name     string `json:"name"`
	Root     string `json:"root"`
	Hostname string `json:"hostname,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Mounts are made in order.
	Mounts []Mount `json:"mounts,omitempty"`
	// Each of the Addresses gets an interface, on a bridge with those of the same masked prefix.
	Addresses []netip.Prefix `json:"addresses,omitempty"`
	// NetworkOf names the member whose network namespace this one has.
	NetworkOf string `json:"network_of,omitempty"`
}

// Mount binds a Source in a SourceRoot to a Target in the member's root, and makes either if it is missing.
// With no SourceRoot it mounts a tmpfs, and Source holds the options.
type Mount struct {
	SourceRoot string `json:"source_root,omitempty"`
	Source     string `json:"source,omitempty"`
	Target     string `json:"target"`
	ReadOnly   bool   `json:"read_only,omitempty"`
}

// Daemon makes a Start the first process of a container: the cell keeps the end of its output, and takes no Control for it.
type Daemon struct {
	// Restart is "", "on-failure" or "always".
	Restart string `json:"restart,omitempty"`
	// OpenStdin gives it an input that never ends.
	OpenStdin bool `json:"open_stdin,omitempty"`
	// Alone says that the cell is the daemon's own, so that all its processes end with it.
	Alone bool `json:"alone,omitempty"`
	// KeepAlive is a command "sh -c TEXT" that does nothing. Where it is all that is left, Activity ends it.
	KeepAlive []string `json:"keep_alive,omitempty"`
}

// Activity is what the processes of a cell with a Daemon are doing. Empty, it asks for that.
type Activity struct {
	// Processes counts them, but for the KeepAlive. KeptAlive says that this has been reached.
	Processes int  `json:"processes,omitempty"`
	KeptAlive bool `json:"kept_alive,omitempty"`
	// PassesOn says that the daemon is a script which names its arguments, and so may yet reach KeepAlive.
	PassesOn bool `json:"passes_on,omitempty"`
	// Running says that one of them is on a CPU, or waits for one or for the disk.
	Running bool `json:"running,omitempty"`
	// Sleep is the number of a process that is a sleep of under a minute, or zero.
	Sleep int `json:"sleep,omitempty"`
	// Ports has the TCP port of each socket that listens in the cell's network.
	Ports []int `json:"ports,omitempty"`

	// Ended says that the daemon has exited for good. Failures counts the times that its ExitCode was not zero.
	Ended    bool   `json:"ended,omitempty"`
	ExitCode int    `json:"exit_code,omitempty"`
	Failures int    `json:"failures,omitempty"`
	Output   []byte `json:"output,omitempty"`
}
