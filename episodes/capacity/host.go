package capacity

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path"
	"strings"
)

// meminfo returns one of the kernel's figures in bytes. One that is unknown bounds nothing.
func meminfo(name string) int64 {
	text, _ := os.ReadFile("/proc/meminfo")
	_, rest, _ := bytes.Cut(text, []byte(name+":"))
	var kib int64
	if _, err := fmt.Fscan(bytes.NewReader(rest), &kib); err != nil {
		return math.MaxInt64 / 4
	}
	return kib << 10
}

// cgroupMemoryLimit returns the lowest limit of the cgroups that this process is in.
func cgroupMemoryLimit() int64 {
	lowest := int64(math.MaxInt64)
	text, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controller, dir, _ := strings.Cut(line, ":")
		file := map[string]string{"": "memory.max", "memory": "memory.limit_in_bytes"}[controller]
		for dir, last := path.Join("/", dir), ""; file != "" && dir != last; dir, last = path.Dir(dir), dir {
			var limit int64
			value, _ := os.ReadFile(path.Join("/sys/fs/cgroup", controller, dir, file))
			if _, err := fmt.Sscan(string(value), &limit); err == nil {
				lowest = min(lowest, limit)
			}
		}
	}
	return lowest
}
