// Package hostlimit says how much of its host this process may use. In a pod, a Slurm job or a systemd
// unit that is what the cgroups above it allow, on cgroup v1 or v2, and not what the machine has.
package hostlimit

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Host is a machine as one process sees it.
type Host struct {
	// Root is the root of the file system, with /proc and /sys.
	Root fs.FS
	PID  int
}

// This is the host of this process.
var This = Host{os.DirFS("/"), os.Getpid()}

// Read returns a file of the kernel's without its last newline, or "" if there is none.
func (h Host) Read(name string) string {
	text, _ := fs.ReadFile(h.Root, strings.TrimPrefix(name, "/"))
	return strings.TrimSpace(string(text))
}

// Mount is a mounted file system.
type Mount struct {
	// Root is the file system's folder that shows at Point.
	Root, Point, Type string
	// Options are the file system's own.
	Options []string
}

// Mounts lists the mounts in the order in which they were made.
func (h Host) Mounts() (mounts []Mount) {
	for line := range strings.SplitSeq(h.Read("/proc/self/mountinfo"), "\n") {
		before, after, _ := strings.Cut(line, " - ")
		if place, kind := strings.Split(before, " "), strings.Split(after, " "); len(place) > 4 && len(kind) > 2 {
			mounts = append(mounts, Mount{unescape.Replace(place[3]), unescape.Replace(place[4]), kind[0], strings.Split(kind[2], ",")})
		}
	}
	return mounts
}

var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// Cgroup is the process's place in one hierarchy.
type Cgroup struct {
	// Version is 1 or 2, or 0 if the place is not to be found.
	Version int
	// Dirs holds the process's own cgroup, and then each one above it that is mounted.
	Dirs []string
}

// Cgroup finds the process in the hierarchy that has a controller, such as "memory".
func (h Host) Cgroup(controller string) (best Cgroup) {
	version, own := 0, ""
	for line := range strings.SplitSeq(h.Read("/proc/self/cgroup"), "\n") {
		fields := strings.SplitN(line, ":", 3)
		switch {
		case len(fields) < 3:
		case slices.Contains(strings.Split(fields[1], ","), controller):
			version, own = 1, fields[2]
		case fields[1] == "" && version == 0:
			version, own = 2, fields[2]
		}
	}
	for _, m := range h.Mounts() {
		if version == 2 && m.Type == "cgroup2" || version == 1 && m.Type == "cgroup" && slices.Contains(m.Options, controller) {
			if dirs := h.locate(m, own); len(dirs) > len(best.Dirs) {
				best = Cgroup{version, dirs}
			}
		}
	}
	return best
}

// locate returns Cgroup.Dirs in one mount, or nil if the mount does not show the cgroup named own.
func (h Host) locate(m Mount, own string) (dirs []string) {
	dir := ""
	if hidden := strings.Count(m.Root, "/.."); hidden > 0 {
		dir = h.search(m.Point, hidden, own)
	} else if below, ok := strings.CutPrefix(own+"/", strings.TrimSuffix(m.Root, "/")+"/"); ok {
		dir = path.Join(m.Point, below)
	}
	if _, err := fs.Stat(h.Root, path.Join(".", dir, "cgroup.procs")); err != nil || dir == "" {
		return nil
	}
	for ; len(dir) > len(m.Point); dir = path.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return append(dirs, m.Point)
}

// search is for a container that has a cgroup namespace of its own, but the host's mount. It is not
// told the names of the levels above its namespace, only how many there are.
func (h Host) search(dir string, levels int, own string) string {
	if levels == 0 {
		if dir = path.Join(dir, own); slices.Contains(strings.Fields(h.Read(dir+"/cgroup.procs")), strconv.Itoa(h.PID)) {
			return dir
		}
		return ""
	}
	entries, _ := fs.ReadDir(h.Root, path.Join(".", dir))
	for _, entry := range entries {
		if entry.IsDir() {
			if found := h.search(path.Join(dir, entry.Name()), levels-1, own); found != "" {
				return found
			}
		}
	}
	return ""
}

// Limited reports whether a cgroup has a limit of its own on memory or CPUs. A limit on processes
// does not count, as systemd gives one to every unit.
func (h Host) Limited(dir string) bool {
	return h.memoryLimit(dir) < unlimited || h.cpuQuota(dir) < unlimited || h.Read(dir+"/cpuset.cpus") != ""
}

// field returns the number that follows a key at the start of a line, or 0.
func field(text, key string) (n int64) {
	if _, rest, found := strings.Cut("\n"+text, "\n"+key+" "); found {
		_, _ = fmt.Sscan(rest, &n)
	}
	return n
}
