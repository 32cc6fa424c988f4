// Package runner restores sandboxes from snapshots, and talks to the guest inside them.
// A Backend only starts, connects, freezes, restores and stops; all else is the same on every one.
package runner

import (
	"context"
	"io"
	"time"

	"github.com/reprise/reprise/snapshots"
)

// Limits bounds what the processes of one sandbox may use together.
type Limits struct {
	// Memory and Disk are in bytes.
	Memory    int64 `json:"memory"`
	Disk      int64 `json:"disk"`
	CPUs      int   `json:"cpus"`
	Processes int   `json:"processes"`
}

// Spec is what a Backend needs to make a Machine. No field of Limits is zero.
type Spec struct {
	Image *snapshots.Image
	// Agent, if set, is to show read-only at AgentFiles.
	Agent  *snapshots.Image
	Limits Limits
	// Warm is Python source to keep loaded in a warm interpreter; empty for none.
	Warm string
	// Bridges says that the guest will join services with veth and bridge interfaces.
	Bridges bool
}

// Trees returns the image and the agent as folders of the host. The second is zero if there is no agent.
func (s Spec) Trees(ctx context.Context, store *snapshots.Store) (image, agent snapshots.Tree, err error) {
	if image, err = store.Tree(ctx, s.Image); err == nil && s.Agent != nil {
		agent, err = store.Tree(ctx, s.Agent)
	}
	return image, agent, err
}

// Disks is Trees for a virtual machine.
func (s Spec) Disks(ctx context.Context, store *snapshots.Store) (image, agent snapshots.Disks, err error) {
	if image, err = store.Disks(ctx, s.Image); err == nil && s.Agent != nil {
		agent, err = store.Disks(ctx, s.Agent)
	}
	return image, agent, err
}

// Backend makes machines that run the guest. It is safe for concurrent use.
type Backend interface {
	// Name is the backend's value for --backend.
	Name() string
	// Fingerprint changes whenever snapshots made before would no longer restore as they should.
	Fingerprint() string
	// Boot starts a machine from nothing but its image.
	Boot(ctx context.Context, spec Spec) (Machine, error)
	// Close frees what was started ahead of need. Stop every machine first.
	Close() error
}

// Restorer is a Backend whose snapshots hold memory as well as disk. Its machines are Freezers.
type Restorer interface {
	Backend
	// Restore starts a clone of the machine that was frozen into dir, which it must not change.
	Restore(ctx context.Context, spec Spec, dir string) (Machine, error)
}

// DiskUser is a Restorer whose guests cache blocks of disks that are not part of their snapshots.
type DiskUser interface {
	Restorer
	// Disks identifies those disks, as far as the image's digest does not.
	Disks(ctx context.Context, spec Spec) (string, error)
}

// NetworkLoser is a Restorer that cannot restore a guest with several network namespaces. Snapshots
// of environments with Compose services then hold no memory.
type NetworkLoser interface {
	Restorer
	LosesNetworks()
}

// Reuser is a Restorer whose guests can serve one sandbox after another, each with a new root and new processes.
type Reuser interface {
	Restorer
	// RestoreReusable is Restore for a machine that is to do so. It is a Reusable.
	RestoreReusable(ctx context.Context, spec Spec, dir string) (Machine, error)
}

// MemoryUser is a Backend that knows how much of the host's memory it needs to run a sandbox.
type MemoryUser interface {
	Backend
	// Overhead is the number of bytes that one sandbox takes beyond limits.Memory.
	Overhead(limits Limits) int64
}

// CPUFreezer is a Restorer whose guests keep the number of CPUs that they booted with, wherever they are restored.
type CPUFreezer interface {
	Restorer
	// CPUs is the number that a guest gets if it boots here. It depends on the host and this process's cpuset.
	CPUs(limits Limits) int
}

// Machine is one running guest. The context that made it does not bound its life; only Stop does,
// or the death of this process.
type Machine interface {
	// Connect opens the byte stream to the guest. At most one is open at a time.
	Connect(ctx context.Context) (io.ReadWriteCloser, error)
	// Processes lists the /proc folders of the host processes that do the guest's work. Time that
	// they spend waiting for a CPU is not charged to the guest. Nor is the time, at the start of a
	// request, during which the list is empty. A parent comes before its children.
	Processes() []string
	// Stop ends the machine and removes all that it left. It may be called more than once.
	// The Ending says what had happened before the first call; the error is about cleaning up.
	Stop() (Ending, error)
}

// HelperOwner is a Machine with helper processes, which serve the guest but run none of its code.
// Their waits are discounted like the guest's own, but their CPU time is not the guest's.
type HelperOwner interface {
	// IsHelper reports whether one of the Machine's Processes is a helper.
	IsHelper(process string) bool
}

// CPUMeter is a Machine that counts its guest's CPU time. Without one, the time of a process that
// exits is known only if its parent waits for it.
type CPUMeter interface {
	// CPUTime returns the total since some moment before the guest started, or zero if it is unknown.
	CPUTime() time.Duration
}

// MemorySharer is a Machine that lives on when the host's kernel kills one of its processes for want of
// memory. Its guest cannot tell whose memory ran out.
type MemorySharer interface {
	// Starved reports whether a process was killed while the sandbox was within its own limit. It is
	// asked after each answer, and reported says whether the guest answered that it was out of memory.
	Starved(reported bool) bool
}

// Reusable is a Machine that is idle between its sandboxes.
type Reusable interface {
	Machine
	// Rest is called when the guest has cleared a sandbox away. It reports whether the machine is fit for another.
	Rest() bool
	// Resume is called before that one begins.
	Resume()
}

// Freezer is a Machine that can be saved.
type Freezer interface {
	Machine
	// Freeze writes memory and disk into the empty folder dir, and lets the machine go on.
	// It is called with no stream open.
	Freeze(ctx context.Context, dir string) error
}

// ChangeFreezer is a Freezer that can save only what has changed. Its Backend is a Merger.
type ChangeFreezer interface {
	Freezer
	// FreezeChanges is Freeze for what differs from the state that the machine was last frozen in, or else
	// restored from. That state is chain: a folder from Freeze, then those from FreezeChanges, oldest first.
	FreezeChanges(ctx context.Context, chain []string, dir string) error
}

// Merger is a Restorer whose machines are ChangeFreezers.
type Merger interface {
	Restorer
	// Merge writes into the empty folder dir the state at the end of chain, as Restore needs it.
	Merge(ctx context.Context, chain []string, dir string) error
}

// Ending says how a machine came to its end, which decides who is to blame.
type Ending struct {
	// Killed is set if something outside the guest ended it, such as a signal to its monitor.
	Killed bool
	// OutOfMemory is set if it was ended for using more than Limits.Memory.
	OutOfMemory bool
	// Console is the last of what the guest and its kernel printed.
	Console string
}
