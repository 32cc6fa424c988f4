package capacity

import (
	"bytes"
	"fmt"
	"math"
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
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

// hostMemory returns the memory of this host, or the limit of this process's cgroup if that is less.
func hostMemory() int64 {
	total := meminfo("MemTotal")
	if limit, err := memlimit.FromCgroup(); err == nil && limit < uint64(total) {
		return int64(limit)
	}
	return total
}
