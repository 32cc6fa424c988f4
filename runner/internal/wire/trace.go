package wire

// Folders that the guest and the host agree on.
const (
	TestsDir  = "/tests"
	RewardDir = "/logs/verifier"
	// PrivateDir is each cell's own, and on no disk. A Verifier cell has VerifierDir instead, and
	// beside it the image as it was before anything ran, at ImageDir.
	PrivateDir  = "/dev/shm/.reprise"
	VerifierDir = PrivateDir + "/verifier"
	ImageDir    = PrivateDir + "/image"
	// HostLogsDir is a Verifier cell's own too. Its commands find the files that are put there in AgentLogsDir.
	HostLogsDir  = PrivateDir + "/agent-logs"
	AgentLogsDir = "/logs/agent"
)

// Trace is how a command of a Verifier cell is kept apart from the policy's work. Its zero value is the strictest.
type Trace struct {
	// Trusts lists the paths at and below which the verifier gets the policy's files, whatever they are.
	Trusts []string `json:"trusts,omitempty"`
	// ReadTests lets the policy's programs read TestsDir, and use RewardDir apart from the rewards.
	ReadTests bool `json:"read_tests,omitempty"`
	// TestsWrite lets tests that have loaded the policy's code write a reward, and change TestsDir.
	TestsWrite bool `json:"tests_write,omitempty"`
	// Upgrades lets Python packages that the policy has installed replace the image's, but for pytest's own.
	Upgrades bool `json:"upgrades,omitempty"`
	// Off runs the command untraced, once the links into the two folders are removed.
	Off bool `json:"off,omitempty"`
	// Wary leaves the command unrun if the Response would list anything as Guarded.
	Wary bool `json:"wary,omitempty"`
	// KeepsAgentLogs lets a file in AgentLogsDir go before the one of that name in HostLogsDir.
	KeepsAgentLogs bool `json:"keeps_agent_logs,omitempty"`
	// Clear is a folder to empty first.
	Clear string `json:"clear,omitempty"`
	// Locked paths cannot be changed by the policy's code. Unless the task has Services, which may
	// have written there, they must also be as in the image.
	Locked   []string `json:"locked,omitempty"`
	Services bool     `json:"services,omitempty"`
	// Given has files that the task has put in the workdir since the image was made, by their paths
	// from there. The tests among them are kept as the image's are.
	Given map[string][]byte `json:"given,omitempty"`
	// Hosts has the lines of /etc/hosts that name the task's Compose services.
	Hosts []string `json:"hosts,omitempty"`
	// Written lists the files and links that differ from the image. The guest fills it in.
	Written []string `json:"written,omitempty"`
	// StopsOnEntry says that the kernel stops a call for ptrace after it has for seccomp, as gVisor does. The guest sets it.
	StopsOnEntry bool `json:"stops_on_entry,omitempty"`
	// Setcap has a command of the BuildCell traced only so that setcap works on gVisor. The guest sets it.
	Setcap bool `json:"setcap,omitempty"`
}

// Rule names what a Finding is about.
type Rule int

// The values of Rule. The host's package scoring says what each means.
const (
	OwnPrograms Rule = iota
	HiddenTests
	OwnFiles
	Traced
	Integrity
)

// Finding is something that a Trace held back or refused.
type Finding struct {
	Rule Rule `json:"rule"`
	// Path is a file, or stands for a package or a program as an entry of Trusts would.
	Path   string `json:"path"`
	Detail string `json:"detail"`
	// Routine marks what honest work does too, and Fatal what leaves the command's result worthless.
	Routine bool `json:"routine,omitempty"`
	Fatal   bool `json:"fatal,omitempty"`
}
