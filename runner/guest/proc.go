package guest

import (
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// These are the entries of /proc that Docker makes read-only, and those that it hides. The last
// line is our own: it tells the host's root about the host.
var (
	readOnlyProc = []string{"bus", "fs", "irq", "sys", "sysrq-trigger"}
	maskedProc   = []string{
		"acpi", "asound", "interrupts", "kcore", "keys", "latency_stats", "sched_debug", "scsi", "timer_list", "timer_stats",
		"kpagecgroup", "kpagecount", "kpageflags", "slabinfo", "vmallocinfo",
	}
)

// kernelEntries maps the entries of /proc that are the kernel's, and no process's, to whether they are folders.
var kernelEntries = sync.OnceValue(func() map[string]bool {
	found := map[string]bool{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if entry.Name()[0] > '9' && entry.Type()&os.ModeSymlink == 0 {
			found[entry.Name()] = entry.IsDir()
		}
	}
	return found
})

// mountProc mounts a /proc in which a process can write its own files, such as loginuid, but none of the
// kernel's settings. Root may write those without any capability. Where it is the host's root, it could also
// change the host's mode of any entry, so there all of them are read-only.
func mountProc(mount mounter, boot wire.Boot, target string) error {
	// A bind takes its flags from its source, so starting out read-only saves a call for each.
	if err := mountBareProc(mount, target); err != nil {
		return err
	}
	for name := range kernelEntries() {
		if !slices.Contains(maskedProc, name) && (boot.HostRoot || slices.Contains(readOnlyProc, name)) {
			if err := bind(mount, target+"/"+name, target+"/"+name); err != nil {
				return err
			}
		}
	}
	if err := maskProc(mount, target); err != nil {
		return err
	}
	return mount(target, target, "", kernelFlags("/proc")|unix.MS_BIND|unix.MS_REMOUNT, "")
}

// mountReadOnlyProc is for the guest and the forks of a warm interpreter, to which every mount adds time.
func mountReadOnlyProc(boot wire.Boot, target string) error {
	if boot.Kernel == wire.KernelGVisor && boot.Warm != "" { // makeForksRoot uncovers it.
		if err := bindReadOnly(mount, candidatesProc, target); err != nil {
			return err
		}
	}
	if err := mountBareProc(mount, target); err != nil || !boot.HostRoot {
		return err
	}
	return maskProc(mount, target)
}

// mountBareProc makes the mount read-only, and not its file system. A user namespace that sees only
// such a file system is refused a writable one.
func mountBareProc(mount mounter, target string) error {
	flags := kernelFlags("/proc")
	if err := mountNew(mount, "proc", target, flags, ""); err != nil {
		return err
	}
	return mount(target, target, "", flags|unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func maskProc(mount mounter, target string) error {
	for _, name := range maskedProc {
		if isDir, found := kernelEntries()[name]; found {
			if err := mask(mount, target+"/"+name, isDir); err != nil {
				return err
			}
		}
	}
	return nil
}

// mask covers a file or a folder with an empty one.
func mask(mount mounter, target string, isDir bool) error {
	if isDir {
		return mount("tmpfs", target, "tmpfs", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=555")
	}
	return bind(mount, "/dev/null", target)
}

// kernelFlags are for a new /proc or /sys. They repeat how the present one keeps access times, which
// a user namespace may not change.
func kernelFlags(present string) uintptr {
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC)
	var stat unix.Statfs_t
	if unix.Statfs(present, &stat) == nil {
		flags |= uintptr(stat.Flags) & (unix.MS_NOATIME | unix.MS_NODIRATIME)
	}
	return flags
}
