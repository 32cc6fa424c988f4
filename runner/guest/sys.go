package guest

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	cgroupDir   = "/sys/fs/cgroup"
	cgroupFlags = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// maskedSys are the folders of /sys that hold the host's firmware, power meter and serial numbers.
var maskedSys = []string{"firmware", "devices/virtual/powercap", "devices/virtual/dmi"}

// mountSys mounts /sys, read-only, in a root. The folder stays empty where the host hides part of
// its own, as the kernel then refuses a user namespace a new one.
func mountSys(boot wire.Boot, root string) error {
	err := mountNew(mount, "sysfs", root+"/sys", unix.MS_RDONLY|kernelFlags("/sys"), "")
	if boot.Kernel == wire.KernelHost && errors.Is(err, unix.EPERM) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range maskedSys {
		if dir := root + "/sys/" + name; unix.Access(dir, unix.F_OK) == nil {
			if err := mask(mount, dir, true); err != nil {
				return err
			}
		}
	}
	return showCPUs(boot, root)
}

// showCPUs lists as online no more CPUs than the sandbox may use, as a virtual machine would. Tests
// that expect a speed-up where os.cpu_count() is above 1 would otherwise fail every solution.
func showCPUs(boot wire.Boot, root string) error {
	source, target := boot.Stage+"/online", root+"/sys/devices/system/cpu/online"
	if boot.CPUs == 0 || boot.CPUs >= runtime.NumCPU() || unix.Access(target, unix.F_OK) != nil {
		return nil
	}
	online := "0\n"
	if boot.CPUs > 1 {
		online = fmt.Sprintf("0-%d\n", boot.CPUs-1)
	}
	if err := os.WriteFile(source, []byte(online), 0o444); err != nil {
		return err
	}
	return bindReadOnly(mount, source, target)
}

// hierarchiesV1 lists the v1 hierarchies that hold a sandbox's limits.
var hierarchiesV1 = sync.OnceValue(func() (found []string) {
	text, _ := os.ReadFile("/proc/self/cgroup")
	for line := range strings.Lines(string(text)) {
		fields := strings.Split(line, ":")
		if len(fields) > 2 && slices.ContainsFunc(strings.Split(fields[1], ","), func(name string) bool {
			return name == "memory" || name == "pids" || name == "cpu" || name == "cpuacct"
		}) {
			found = append(found, fields[1])
		}
	}
	return found
})

// mountCgroup shows a process the cgroup that it has joined, read-only and as the root of its tree.
// Runtimes size their heaps and their pools of threads by it.
func (p *plan) mountCgroup(boot wire.Boot, group cgroup) {
	if unix.Access(cgroupDir, unix.F_OK) != nil {
		return
	}
	var kind unix.Statfs_t
	if len(group) > 0 && unix.Fstatfs(group[0], &kind) == nil {
		p.add("making a cgroup namespace", unix.SYS_UNSHARE, unix.CLONE_NEWCGROUP)
	}
	if kind.Type == unix.CGROUP2_SUPER_MAGIC {
		_ = p.mount("cgroup2", cgroupDir, "cgroup2", cgroupFlags|unix.MS_RDONLY, "")
		return
	}
	_ = p.mount("tmpfs", cgroupDir, "tmpfs", cgroupFlags, "mode=755")
	if len(group) == 0 {
		p.describeLimits(boot)
	} else {
		p.mountCgroupV1()
	}
	_ = p.mount(cgroupDir, cgroupDir, "", cgroupFlags|unix.MS_RDONLY|unix.MS_BIND|unix.MS_REMOUNT, "")
}

func (p *plan) mountCgroupV1() {
	for _, controllers := range hierarchiesV1() {
		dir := cgroupDir + "/" + controllers
		p.add("making "+dir, unix.SYS_MKDIRAT, unix.AT_FDCWD, dir, 0o755)
		// The host may have given the hierarchy options that a mount must repeat. Its folder then stays empty.
		p.add("", unix.SYS_MOUNT, "cgroup", dir, "cgroup", cgroupFlags|unix.MS_RDONLY, controllers)
		for name := range strings.SplitSeq(controllers, ",") {
			if name != controllers {
				p.add("linking "+name, unix.SYS_SYMLINKAT, controllers, unix.AT_FDCWD, cgroupDir+"/"+name)
			}
		}
	}
}

// describeLimits gives a sandbox without a cgroup the files in which v2 would state its limits.
func (p *plan) describeLimits(boot wire.Boot) {
	const period = 100_000
	for name, text := range map[string]string{
		"cgroup.controllers": "cpu memory pids\n",
		"cpu.max":            fmt.Sprintln(boot.CPUs*period, period),
		"memory.max":         fmt.Sprintln(boot.Memory),
		"pids.max":           fmt.Sprintln(boot.Processes),
	} {
		what := "writing " + cgroupDir + "/" + name
		fd := p.add(what, unix.SYS_OPENAT, unix.AT_FDCWD, cgroupDir+"/"+name, unix.O_WRONLY|unix.O_CREAT|unix.O_CLOEXEC, 0o444)
		p.add(what, unix.SYS_WRITE, fd, text, len(text))
		p.add(what, unix.SYS_CLOSE, fd)
	}
}
