package cgroups

// OOM says why the kernel has killed a process of a group for want of memory.
type OOM int

const (
	// NoOOM says that it has killed none.
	NoOOM OOM = iota
	// OwnLimit says that the group reached its limit.
	OwnLimit
	// Shortage says that the group was within its limit, and that the host or a cgroup above it ran out.
	Shortage
)

// OOM covers the time since Get returned the group, which may be nil.
func (g *Group) OOM() OOM {
	// A charge that fails is for a few pages, so the peak comes this close to the limit.
	const slack = 4 << 20
	switch {
	case g == nil || g.countOOMKills() == g.oomKills:
		return NoOOM
	case g.countOOMs() > g.ooms, g.counter(peakFile, "") > max(g.limits.Memory-slack, 0):
		return OwnLimit
	}
	return Shortage
}

// peakFile stands in for a count of OOMs on cgroup v1, which has none.
const peakFile = "memory.max_usage_in_bytes"

// countOOMKills counts the group's processes that were killed, whichever limit was reached.
func (g *Group) countOOMKills() int64 {
	return g.counter("memory.events", "\noom_kill ") + g.counter("memory.oom_control", "\noom_kill ")
}

// countOOMs counts the times that the group itself ran out, on cgroup v2.
func (g *Group) countOOMs() int64 { return g.counter("memory.events", "\noom ") }

func (g *Group) forgetOOMs() {
	g.oomKills, g.ooms = g.countOOMKills(), g.countOOMs()
	for _, dir := range g.Paths {
		_ = write(dir, peakFile, 0) // Only one of them has the file, and only on v1.
	}
}
