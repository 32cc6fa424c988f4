package firecracker

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/hostlimit"
)

// manyMounts is several times what a plain host has.
const manyMounts = 200

// Advice is a setting of the host that slows Firecracker or weakens it. It names no path of a user's.
type Advice struct {
	// Setting is a fixed name for programs, such as "cgroup-v1".
	Setting string `json:"setting"`
	Problem string `json:"problem"`
	Cure    string `json:"cure"`
}

// Advise looks at this host's settings, whether or not Firecracker works here. It changes none.
func Advise() []Advice {
	program, _ := exec.LookPath("firecracker") // Check reports one that is missing.
	return advise(hostlimit.This, program, os.Geteuid() == 0)
}

func advise(h hostlimit.Host, program string, jailed bool) (all []Advice) {
	add := func(applies bool, setting, problem, cure string) {
		if applies {
			all = append(all, Advice{setting, problem, cure})
		}
	}
	mounts := h.Mounts()
	add(h.Cgroup("memory").Version == 1 || h.Cgroup("cpu").Version == 1, "cgroup-v1",
		"the host uses cgroup v1, on which restores are slow",
		"boot with systemd.unified_cgroup_hierarchy=1")
	add(waitsOnCgroups(h, mounts), "favordynmods",
		"on this version of Linux, KVM makes each new VM wait for a lock on all cgroups",
		"run `mount -o remount,favordynmods /sys/fs/cgroup` (cgroup v2), or boot with kvm.nx_huge_pages=never if the CPU is not affected by iTLB multihit")
	add(jailed && len(mounts) > manyMounts, "mounts",
		fmt.Sprintf("the jailer copies and unmounts all %d mounts for each VM, which slows restores", len(mounts)),
		"unmount what is not in use, such as old snaps and containers, or run Reprise in a container, which has few")
	add(strings.Contains(h.Read("/proc/swaps"), "\n"), "swap",
		"swap is on, so a guest's memory can be written to disk, and the wait to read it back counts against time limits",
		"run `swapoff -a`, or give Reprise's unit MemorySwapMax=0")
	add(builtForGlibc(program), "glibc-build",
		"firecracker is built for glibc, and such a build has no seccomp filter by default",
		"install a release, which is built for musl")
	add(jailed && !hasSysAdmin(h), "cap-sys-admin", noSysAdmin, noSysAdminCure)
	add(!jailed, "no-jailer",
		"only root can use the jailer, so Firecracker runs with this user's access to files",
		"run Reprise as root")
	return all
}

const (
	noSysAdmin     = "the jailer needs CAP_SYS_ADMIN, which this process lacks"
	noSysAdminCure = "make the container privileged (in Docker, --privileged), or run as an ordinary user, without the jailer"
)

// hasSysAdmin asks the bounding set, which is what a program that root starts will have. It gives the benefit of a doubt.
func hasSysAdmin(h hostlimit.Host) bool {
	_, rest, _ := strings.Cut(h.Read("/proc/self/status"), "CapBnd:\t")
	digits, _, _ := strings.Cut(rest, "\n")
	set, err := strconv.ParseUint(digits, 16, 64)
	return err != nil || set&(1<<unix.CAP_SYS_ADMIN) != 0
}

// waitsOnCgroups reports whether each VM's thread for nx_huge_pages, which only x86 has, is slow to join its
// cgroup. Joining became slow in Linux 6.0, and since 6.13 the thread no longer has to.
func waitsOnCgroups(h hostlimit.Host, mounts []hostlimit.Mount) bool {
	var major, minor int
	_, _ = fmt.Sscanf(h.Read("/proc/sys/kernel/osrelease"), "%d.%d", &major, &minor)
	mitigation := h.Read("/sys/module/kvm/parameters/nx_huge_pages")
	return major == 6 && minor < 13 && mitigation != "" && mitigation != "never" &&
		!slices.ContainsFunc(mounts, func(m hostlimit.Mount) bool { return slices.Contains(m.Options, "favordynmods") })
}

// builtForGlibc knows a static program by the note that glibc's start-up code carries, and any other by its loader.
func builtForGlibc(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if section := file.Section(".interp"); section != nil {
		loader, _ := io.ReadAll(section.Open())
		return bytes.Contains(loader, []byte("ld-linux"))
	}
	return file.Section(".note.ABI-tag") != nil
}
