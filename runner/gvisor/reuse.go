package gvisor

import (
	"fmt"
	"os"

	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/procfs"
)

// gVisor's kernel keeps its heap, and a process of the host for each one that its guest ever had at once.
// A machine is replaced when it has more than this.
const (
	maxHeap      = 128 << 20
	maxProcesses = 48
)

// Resume implements runner.Reusable.
func (m *machine) Resume() { m.binding.resume() }

// Rest implements runner.Reusable.
func (m *machine) Rest() bool {
	m.binding.rest()
	m.groupMu.Lock()
	oom := m.group.OOM()
	m.groupMu.Unlock()
	processes := m.Processes()
	var heap int
	for _, process := range processes {
		if m.IsHelper(process) {
			heap += anonymousMemory(process)
		}
	}
	return oom == cgroups.NoOOM && len(processes) <= maxProcesses && heap <= maxHeap
}

// anonymousMemory returns the bytes that a process has in memory, but for files and shared memory.
func anonymousMemory(process string) int {
	var buffer [256]byte
	var size, resident, shared int
	_, _ = fmt.Sscan(string(procfs.Read(process+"/statm", buffer[:])), &size, &resident, &shared) // It may have gone.
	return (resident - shared) * os.Getpagesize()
}
