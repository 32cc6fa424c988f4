package backends

import (
	"cmp"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/reprise/reprise/internal/hostlimit"
)

// Facts are what a host's figures depend on.
type Facts struct {
	CPU  string `json:"cpu"`
	Arch string `json:"arch"`
	// Virtual says that the host is itself a virtual machine. Only x86 tells.
	Virtual bool `json:"virtual"`
	// Cores and MemoryMiB are what this process may use.
	Cores     int    `json:"cores"`
	MemoryMiB int64  `json:"memory_mib"`
	Kernel    string `json:"kernel"`
	Cgroup    int    `json:"cgroup_version"`
	// FileSystem is the type of the cache's.
	FileSystem string `json:"cache_file_system"`
	// Load is the load average over the minute before the benchmark.
	Load string `json:"load"`
}

func hostFacts(cache string) Facts {
	h := hostlimit.This
	cpuinfo := h.Read("/proc/cpuinfo")
	field := func(name string) string {
		if match := regexp.MustCompile(`(?m)^` + name + `\s*: (.*)`).FindStringSubmatch(cpuinfo); match != nil {
			return match[1]
		}
		return ""
	}
	facts := Facts{
		CPU: cmp.Or(field("model name"), "implementer "+field("CPU implementer")+", part "+field("CPU part")), Arch: runtime.GOARCH,
		Virtual: slices.Contains(strings.Fields(field("flags")), "hypervisor"), Cores: h.Cores(), MemoryMiB: h.Memory().Total >> 20,
		Kernel: h.Read("/proc/sys/kernel/osrelease"), Cgroup: h.Cgroup("memory").Version,
	}
	facts.Load, _, _ = strings.Cut(h.Read("/proc/loadavg"), " ")
	cache, _ = filepath.EvalSymlinks(cache)
	deepest := 0
	for _, m := range h.Mounts() {
		if strings.HasPrefix(cache+"/", strings.TrimSuffix(m.Point, "/")+"/") && len(m.Point) >= deepest {
			facts.FileSystem, deepest = m.Type, len(m.Point)
		}
	}
	return facts
}

var folders = regexp.MustCompile(`\S*/.*/|\S*/`)

// withoutFolders leaves only the last element of a path in a text, since the rest may name a user or a host.
func withoutFolders(text string) string { return folders.ReplaceAllString(text, "") }
