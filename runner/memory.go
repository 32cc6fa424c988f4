package runner

import (
	"fmt"
	"os"
	"strings"
)

// MemoryUse is what the host's processes behind a sandbox have in memory, in bytes. It leaves out
// what the host's kernel holds for them.
type MemoryUse struct {
	// Private is shared with no other process. Proportional adds an equal part of each shared page.
	Private, Proportional int64
}

// MemoryUse leaves out processes that this user may not look into.
func (s *Sandbox) MemoryUse() (use MemoryUse) {
	for _, process := range s.machine.Processes() {
		rollup, _ := os.ReadFile(process + "/smaps_rollup")
		for line := range strings.Lines(string(rollup)) {
			var name string
			var kib int64
			switch _, _ = fmt.Sscan(line, &name, &kib); {
			case name == "Pss:":
				use.Proportional += kib << 10
			case strings.HasPrefix(name, "Private_"):
				use.Private += kib << 10
			}
		}
	}
	return use
}
