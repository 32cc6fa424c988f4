// Package wire is the protocol between the host and the guest.
package wire

import "slices"

// Version is raised by every change to the protocol that an older guest would misread.
// Snapshots that hold a guest's memory are keyed by its binary, so none brings back an older one.
const Version = 10

// Ways in which the guest reaches the host.
const (
	// LinkSocket is a Unix socket that comes with each Order on SocketFD. It carries one session.
	LinkSocket = "socket"
	// LinkStdio is standard input and output. They carry one session after another: see Pipe.
	LinkStdio = "stdio"
	// LinkVsock is a listener on VsockPort. Each connection is a session, and ends the one before.
	LinkVsock = "vsock"
)

// VsockPort is where the guest listens in a virtual machine.
const VsockPort = 52

// BuildCell is the name of the cell that runs a step of a build.
const BuildCell = "build"

// MaxOpenFiles is a process's limit on open files, as under Docker, unless the host's is lower.
const MaxOpenFiles = 1 << 20

// BootFile is where a guest that the kernel started as /init finds its Boot, as JSON.
// Elsewhere it is run as "reprise-guest init JSON".
const BootFile = "/boot.json"

// Boot tells the guest how to make the sandbox that it is PID 1 of.
type Boot struct {
	Link string `json:"link"`
	// Modules are the files of kernel modules to load first, in order.
	Modules []string `json:"modules,omitempty"`
	// Disks are mounted next.
	Disks []Disk `json:"disks,omitempty"`
	Root  Root   `json:"root"`
	// Stage is an existing folder that the guest may mount over while it assembles the root.
	Stage string `json:"stage"`
	// Scratch is an empty folder for the sandbox's writes. If unset they go to a tmpfs of Disk bytes.
	Scratch string `json:"scratch,omitempty"`
	// Kernel says whose kernel the guest runs on.
	Kernel string `json:"kernel"`

	Memory    int64 `json:"memory"`
	Disk      int64 `json:"disk"`
	Processes int   `json:"processes"`
	CPUs      int   `json:"cpus"`

	// Warm is Python source for the guest to load into a warm interpreter.
	Warm string `json:"warm,omitempty"`
	// Env is the image's environment, in which the warm interpreter starts.
	Env []string `json:"env,omitempty"`

	// The rest is for KernelHost. SharedWarm says that WarmFD leads to a warm interpreter outside
	// the sandbox. Cgroups counts the cgroup folders that are open from CgroupFD on. OwnUser says
	// that the sandbox has a user namespace to itself, and HostRoot that its root is the host's.
	SharedWarm bool `json:"shared_warm,omitempty"`
	Cgroups    int  `json:"cgroups,omitempty"`
	OwnUser    bool `json:"own_user,omitempty"`
	HostRoot   bool `json:"host_root,omitempty"`
}

// The descriptors that a guest under namespaces starts with.
const (
	SocketFD = 3
	WarmFD   = 4
	CgroupFD = 5
)

// GuestEnded is the exit code of "reprise-guest guard JSON", which runs the guest in a process
// namespace below its own. Nothing in the sandbox can reach the guard, so any other end of it came
// from outside.
const GuestEnded = 99

// Values of Boot.Kernel.
const (
	// KernelOwn is a virtual machine's: the guest mounts /dev, /sys and a cgroup, and sets the clock.
	KernelOwn = "own"
	// KernelGVisor has no cgroups, and keeps its own clock and entropy right.
	KernelGVisor = "gvisor"
	// KernelHost is shared with the host, under namespaces.
	KernelHost = "host"
)

// Disk is an ext4 block device to mount at Path, which is made if need be.
type Disk struct {
	Device   string `json:"device"`
	Path     string `json:"path"`
	ReadOnly bool   `json:"read_only,omitempty"`
}

// Root names the read-only folders that the sandbox's root is an overlay of.
type Root struct {
	// Top is the image's tree.
	Top string `json:"top"`
	// Under maps a top-level folder's name, such as "usr", to the folders that show through it,
	// uppermost first. Top has a folder of each such name.
	Under map[string][]string `json:"under,omitempty"`
	// Agent, if set, is the folder that shows at AgentFiles.
	Agent string `json:"agent,omitempty"`
	// FIFOs lists those in Top, for gVisor. It could only open them on the host, where all sandboxes would share them.
	FIFOs []string `json:"fifos,omitempty"`
}

// Arguments cuts a role's JSON into pieces that the guest joins again, as Linux takes no argument over 128 KiB.
func Arguments(config string) (pieces []string) {
	for piece := range slices.Chunk([]rune(config), 30_000) {
		pieces = append(pieces, string(piece))
	}
	return pieces
}
