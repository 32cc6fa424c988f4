package hostlimit

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"strconv"
)

const (
	// unlimited stands for a figure that bounds nothing. Cgroup v1 writes a larger one for that.
	unlimited = math.MaxInt64 / 4
	// harnessMemory is the least that is kept from sandboxes for this process, with its Temporal server,
	// its spare sandboxes and its warm interpreters.
	harnessMemory = 512 << 20
)

// Cores returns how many cores the process can keep busy: those of its cpuset, or the smallest CPU quota
// above it if that is less. Go's own figure follows only the quota of the process's own cgroup.
func (h Host) Cores() int {
	cores := int64(runtime.GOMAXPROCS(0))
	for _, dir := range h.Cgroup("cpu").Dirs {
		cores = min(cores, h.cpuQuota(dir))
	}
	return int(cores)
}

// cpuQuota returns whole cores, rounded up.
func (h Host) cpuQuota(dir string) int64 {
	var quota, period int64
	_, _ = fmt.Sscan(cmp.Or(h.Read(dir+"/cpu.max"), h.Read(dir+"/cpu.cfs_quota_us")+" "+h.Read(dir+"/cpu.cfs_period_us")), &quota, &period)
	if quota <= 0 || period <= 0 {
		return unlimited
	}
	return (quota + period - 1) / period
}

// Memory is the memory that a process and its children may use.
type Memory struct {
	// Total is in bytes. Limited says that it is a cgroup's limit, and less than the machine has.
	Total   int64
	Limited bool

	host Host
	// limiting holds the cgroups whose limits are below the machine's memory.
	limiting []string
}

// Memory finds the limits on the process's memory.
func (h Host) Memory() Memory {
	machine := h.meminfo("MemTotal")
	m := Memory{Total: machine, host: h}
	for _, dir := range h.Cgroup("memory").Dirs {
		if limit := h.memoryLimit(dir); limit < machine {
			m.Total, m.Limited, m.limiting = min(m.Total, limit), true, append(m.limiting, dir)
		}
	}
	return m
}

// ForSandboxes returns Total less the harness's share: a tenth or harnessMemory, but at most half.
func (m Memory) ForSandboxes() int64 {
	return m.Total - min(max(m.Total/10, harnessMemory), m.Total/2)
}

// Available returns the bytes that can be had now, whoever uses the rest: the least that the machine or
// any limit has left. Files that the kernel has cached count as free.
func (m Memory) Available() int64 {
	h := m.host
	available := h.meminfo("MemAvailable")
	for _, dir := range m.limiting {
		stat, prefix := h.Read(dir+"/memory.stat"), ""
		used, err := strconv.ParseInt(h.Read(dir+"/memory.current"), 10, 64)
		if err != nil {
			used, _ = strconv.ParseInt(h.Read(dir+"/memory.usage_in_bytes"), 10, 64)
			prefix = "total_"
		}
		cached := field(stat, prefix+"active_file") + field(stat, prefix+"inactive_file") + field(stat, "slab_reclaimable")
		available = min(available, h.memoryLimit(dir)-max(used-cached, 0))
	}
	return max(available, 0)
}

// memoryLimit also counts memory.high, past which the kernel all but stops a cgroup's processes.
func (h Host) memoryLimit(dir string) int64 {
	if h.Read(dir+"/memory.limit_in_bytes") != "" { // This figure covers the cgroups above a container's mount too.
		return min(cmp.Or(field(h.Read(dir+"/memory.stat"), "hierarchical_memory_limit"), unlimited), unlimited)
	}
	limit := int64(unlimited)
	for _, file := range []string{"/memory.max", "/memory.high"} {
		if n, err := strconv.ParseInt(h.Read(dir+file), 10, 64); err == nil {
			limit = min(limit, n)
		}
	}
	return limit
}

func (h Host) meminfo(name string) int64 {
	return cmp.Or(field(h.Read("/proc/meminfo"), name+":")<<10, unlimited)
}
