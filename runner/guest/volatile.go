package guest

import (
	"os"
	"slices"
	"strings"
)

// volatile names what a nested cell holds that a copy of the disk would lack, or returns "".
func (c *cell) volatile() string {
	own := pidSet{os.Getpid(): true}
	c.shell.mu.Lock()
	if p := c.shell.process; p != nil {
		own[p.pid] = true
	}
	c.shell.mu.Unlock()
	for _, stat := range listProcesses(own) {
		if stat.resident > 0 || stat.threads > 1 { // A zombie has neither.
			return "the processes that the policy left running"
		}
	}
	shared, _ := os.ReadDir("/dev/shm")
	if slices.ContainsFunc(shared, func(e os.DirEntry) bool { return !strings.HasPrefix(e.Name(), ".reprise") }) {
		return "the files in /dev/shm"
	}
	return ""
}
