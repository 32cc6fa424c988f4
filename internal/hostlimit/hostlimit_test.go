package hostlimit

import (
	"fmt"
	"runtime"
	"testing"
	"testing/fstest"
)

const gib = 1 << 30

func TestTheLimitsAreThoseOfTheCgroupsAbove(t *testing.T) {
	t.Parallel()
	const v2, v1 = "sys/fs/cgroup/", "sys/fs/cgroup/memory/"
	mount := func(root, point, kind, options string) string {
		return fmt.Sprintf("1 0 0:1 %s %s rw shared:1 - %s  rw,%s\n", root, point, kind, options)
	}
	type files = map[string]any
	for _, test := range []struct {
		name, cgroup, mounts, own string
		files                     files
		total, available          int64
		cores                     int
	}{
		{
			name: "no limit", cgroup: "0::/a", mounts: mount("/", "/sys/fs/cgroup", "cgroup2", ""), own: v2 + "a",
			files: files{v2 + "a/memory.max": "max", v2 + "a/cpu.max": "max 100000"}, total: 64 * gib, available: 60 * gib,
		},
		{
			name: "a privileged pod, limited above its container", cgroup: "0::/pods/pod/box", mounts: mount("/", "/sys/fs/cgroup", "cgroup2", ""), own: v2 + "pods/pod/box",
			files: files{
				v2 + "pods/pod/memory.max": 8 * gib, v2 + "pods/pod/memory.current": 7 * gib, v2 + "pods/pod/cpu.max": "50000 100000",
				v2 + "pods/pod/memory.stat": fmt.Sprint("file ", 5*gib, "\ninactive_file ", 2*gib, "\nactive_file ", gib),
			},
			total: 8 * gib, available: 4 * gib, cores: 1,
		},
		{
			name: "neighbours have filled a larger limit", cgroup: "0::/slice/unit", mounts: mount("/", "/sys/fs/cgroup", "cgroup2", ""), own: v2 + "slice/unit",
			files: files{
				v2 + "slice/unit/memory.high": 8 * gib, v2 + "slice/unit/memory.current": gib,
				v2 + "slice/memory.max": 16 * gib, v2 + "slice/memory.current": 15 * gib,
			},
			total: 8 * gib, available: gib,
		},
		{
			name: "a cgroup namespace under the host's mount", cgroup: "0::/", mounts: mount("/../..", "/sys/fs/cgroup", "cgroup2", ""), own: v2 + "pods/ours",
			files: files{v2 + "pods/another/cgroup.procs": 77, v2 + "pods/another/memory.max": gib, v2 + "pods/ours/memory.max": 2 * gib, v2 + "cgroup.procs": 1},
			total: 2 * gib, available: 2 * gib,
		},
		{
			name: "a v1 container, limited above its mount", cgroup: "3:cpu,cpuacct:/job\n2:memory:/job/a b\n0::/", own: v1[:len(v1)-1],
			mounts: mount(`/job/a\040b`, "/sys/fs/cgroup/memory", "cgroup", "memory") + mount("/job", "/sys/fs/cgroup/cpu,cpuacct", "cgroup", "cpu,cpuacct") +
				mount("/", "/sys/fs/cgroup/unified", "cgroup2", ""),
			files: files{
				v1 + "memory.limit_in_bytes": 1<<63 - 4096, v1 + "memory.usage_in_bytes": 3 * gib,
				v1 + "memory.stat":              fmt.Sprint("inactive_file 0\nhierarchical_memory_limit ", 4*gib, "\ntotal_inactive_file ", gib),
				v2 + "cpu,cpuacct/cgroup.procs": 7, v2 + "cpu,cpuacct/cpu.cfs_quota_us": 100000, v2 + "cpu,cpuacct/cpu.cfs_period_us": 100000,
			},
			total: 4 * gib, available: 2 * gib, cores: 1,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			test.files["proc/self/cgroup"], test.files["proc/self/mountinfo"], test.files[test.own+"/cgroup.procs"] = test.cgroup, test.mounts, "1\n7"
			test.files["proc/meminfo"] = fmt.Sprintf("MemTotal:  %d kB\nMemAvailable:  %d kB", 64<<20, 60<<20)
			root := fstest.MapFS{}
			for name, text := range test.files {
				root[name] = &fstest.MapFile{Data: fmt.Appendln(nil, text)}
			}
			h := Host{root, 7}
			if dirs := h.Cgroup("memory").Dirs; len(dirs) == 0 || dirs[0] != "/"+test.own {
				t.Errorf("found the process in %v, want /%s", dirs, test.own)
			}
			if m := h.Memory(); m.Total != test.total || m.Available() != test.available || m.Limited != (test.total < 64*gib) {
				t.Errorf("got %d of %d (limited: %v), want %d of %d", m.Available(), m.Total, m.Limited, test.available, test.total)
			}
			if test.cores == 0 {
				test.cores = runtime.GOMAXPROCS(0)
			}
			if cores := h.Cores(); cores != test.cores {
				t.Errorf("got %d cores, want %d", cores, test.cores)
			}
		})
	}
}
