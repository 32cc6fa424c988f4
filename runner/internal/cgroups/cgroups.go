// Package cgroups makes control groups for sandboxes, on cgroup v1 and v2.
package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner/internal/procfs"
)

// Limits are those of one group. Memory is in bytes. Zero means no limit.
type Limits struct {
	Memory          int64
	CPUs, Processes int
}

// Tree is this process's own branch of each hierarchy. It reuses groups, because making one takes
// longer than a short episode's other set-up, and the kernel frees them only slowly.
//
// If this process has a limit on memory, the branch gets a lower one. Sandboxes that together take too
// much then lose one of their own. At the outer limit the kernel might kill this process instead, and
// under Kubernetes it would kill the whole container.
type Tree struct {
	// Version is 1 or 2.
	Version  int
	places   []place
	branches []*lease.Dir

	mu    sync.Mutex
	made  int
	spare map[Limits][]*Group
}

// Group is one control group. Paths are its folders, one in each hierarchy, and Dirs hold them open.
type Group struct {
	Paths  []string
	Dirs   []int
	limits Limits
	// oomKills and ooms are the group's counts when Get last returned it.
	oomKills, ooms int64
}

// Open makes a Tree, and removes those of dead processes. The error says why there can be none.
func Open() (*Tree, error) {
	places, version, err := findPlaces()
	if err != nil {
		return nil, err
	}
	t := &Tree{Version: version, places: places, spare: map[Limits][]*Group{}}
	var ceiling Limits
	if memory := hostlimit.This.Memory(); memory.Limited {
		ceiling.Memory = memory.ForSandboxes()
	}
	for _, p := range places {
		branch, err := lease.New(p.dir, "reprise-", 0o755, remove)
		if err != nil {
			return nil, errors.Join(err, t.Close())
		}
		t.branches = append(t.branches, branch)
		if version == 2 && enable(branch.Path) == nil {
			return nil, errors.Join(fmt.Errorf("cannot enable controllers in %s", branch.Path), t.Close())
		}
		if err := t.limit(branch.Path, p.controllers, ceiling); err != nil {
			return nil, errors.Join(err, t.Close())
		}
	}
	return t, nil
}

// LimitsCPU reports whether Limits.CPUs has any effect.
func (t *Tree) LimitsCPU() bool {
	return slices.ContainsFunc(t.places, func(p place) bool { return slices.Contains(p.controllers, "cpu") })
}

// Get returns an empty group. Its counters of events do not start at zero.
func (t *Tree) Get(limits Limits) (*Group, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if spare := t.spare[limits]; len(spare) > 0 {
		group := spare[len(spare)-1]
		t.spare[limits] = spare[:len(spare)-1]
		group.forgetOOMs()
		return group, nil
	}
	t.made++
	group := &Group{limits: limits}
	for i, p := range t.places {
		dir := filepath.Join(t.branches[i].Path, fmt.Sprint(t.made))
		fd, err := t.make(dir, p.controllers, limits)
		if err != nil {
			group.close()
			return nil, fmt.Errorf("making a cgroup: %w", err)
		}
		group.Paths, group.Dirs = append(group.Paths, dir), append(group.Dirs, fd)
	}
	return group, nil
}

// Put takes back a group whose processes have all ended.
func (t *Tree) Put(group *Group) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.spare[group.limits] = append(t.spare[group.limits], group)
}

// setting is a value for a file. The kernel may lack an optional one, or a parent may forbid it.
type setting struct {
	controller, file string
	value            any
	optional         bool
}

func (t *Tree) settings(limits Limits) []setting {
	const period = 100_000 // microseconds, and the kernel's default
	if t.Version == 1 {
		return []setting{
			{"memory", "memory.limit_in_bytes", limits.Memory, false},
			{"memory", "memory.memsw.limit_in_bytes", limits.Memory, true},
			{"memory", "memory.swappiness", 0, true},
			{"memory", "memory.oom_control", 0, true}, // A parent may have turned the killer off.
			{"pids", "pids.max", limits.Processes, false},
			{"cpu", "cpu.cfs_quota_us", limits.CPUs * period, true},
		}
	}
	return []setting{
		{"memory", "memory.max", limits.Memory, false},
		{"memory", "memory.swap.max", 0, true},
		{"pids", "pids.max", limits.Processes, false},
		{"cpu", "cpu.max", limits.CPUs * period, true},
	}
}

// limit applies to a cgroup the settings of those controllers for which there is a limit.
func (t *Tree) limit(dir string, controllers []string, limits Limits) error {
	limited := map[string]bool{"memory": limits.Memory > 0, "pids": limits.Processes > 0, "cpu": limits.CPUs > 0}
	for _, s := range t.settings(limits) {
		if limited[s.controller] && slices.Contains(controllers, s.controller) {
			if err := write(dir, s.file, s.value); err != nil && !s.optional {
				return err
			}
		}
	}
	return nil
}

func (t *Tree) make(dir string, controllers []string, limits Limits) (int, error) {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return 0, err
	}
	if err := t.limit(dir, controllers, limits); err != nil {
		return 0, err
	}
	fd, err := unix.Open(dir, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open "+dir, err)
}

// joinScript joins the cgroups named before "--", and runs what follows.
const joinScript = `while [ "$1" != -- ]; do echo 0 >"$1/cgroup.procs" || exit; shift; done; shift; exec "$@"`

// Command returns a command line that runs argv in the group, under the same pid. For a nil Group that is argv.
func (g *Group) Command(argv []string) []string {
	if g == nil {
		return argv
	}
	return slices.Concat([]string{"/bin/sh", "-c", joinScript, "sh"}, g.Paths, []string{"--"}, argv)
}

// CPUTime returns the CPU time of all processes that were ever in the group. It is zero for a nil
// Group, and on cgroup v1 without the cpuacct controller.
func (g *Group) CPUTime() time.Duration {
	if g == nil {
		return 0
	}
	return time.Duration(g.counter("cpu.stat", "usage_usec ")*1000 + g.counter("cpuacct.usage", ""))
}

// counter returns the number that follows key in a file of the group's, or zero if there is none.
// Each version of cgroups has its own files, so callers add up the two.
func (g *Group) counter(file, key string) (n int64) {
	var buffer [1024]byte
	for _, dir := range g.Paths {
		if _, rest, found := strings.Cut(string(procfs.Read(dir+"/"+file, buffer[:])), key); found {
			_, _ = fmt.Sscan(rest, &n)
		}
	}
	return n
}

func (g *Group) close() {
	for _, fd := range g.Dirs {
		_ = unix.Close(fd)
	}
}

// Close removes the Tree, which may be nil. Put every group back first.
func (t *Tree) Close() (err error) {
	if t == nil {
		return nil
	}
	for _, spare := range t.spare {
		for _, group := range spare {
			group.close()
		}
	}
	t.spare = nil
	for _, branch := range t.branches {
		err = errors.Join(err, branch.Close())
	}
	return err
}

func write(dir, file string, value any) error {
	f, err := os.OpenFile(filepath.Join(dir, file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(f, value)
	return errors.Join(err, f.Close())
}

// remove deletes a cgroup and those below it, giving processes that were killed a moment to go.
func remove(dir string) error {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			if err := remove(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	for tries := 0; ; tries++ {
		err := os.Remove(dir)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || tries == 200 {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
}
