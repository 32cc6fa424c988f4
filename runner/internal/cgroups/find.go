package cgroups

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/hostlimit"
)

// harnessLeaf is the cgroup to which processes move so that theirs can have others below it.
const harnessLeaf = "harness"

// place is a cgroup under which this process may make others.
type place struct {
	dir         string
	controllers []string
}

// findPlaces returns one place on cgroup v2, and one for each controller on v1. Every limit on this
// process's memory and CPUs covers them too.
func findPlaces() (places []place, version int, err error) {
	if own := hostlimit.This.Cgroup("memory"); own.Version == 2 {
		p, err := findUnified(own.Dirs)
		return []place{p}, 2, err
	}
	for _, controller := range []string{"memory", "pids", "cpu", "cpuacct"} {
		own := hostlimit.This.Cgroup(controller)
		if own.Version != 1 || unix.Access(own.Dirs[0], unix.W_OK) != nil {
			if controller == "memory" || controller == "pids" {
				return nil, 0, fmt.Errorf("this user cannot make a cgroup with the %s controller", controller)
			}
			continue
		}
		// Most hosts mount cpuacct together with cpu.
		if i := slices.IndexFunc(places, func(p place) bool { return p.dir == own.Dirs[0] }); i >= 0 {
			places[i].controllers = append(places[i].controllers, controller)
		} else {
			places = append(places, place{own.Dirs[0], []string{controller}})
		}
	}
	return places, 1, nil
}

// findUnified takes this process's own cgroup and those above it. It returns the nearest that this user
// may add to, but none above a limit, which the sandboxes would then escape.
//
// A cgroup with processes cannot pass controllers down. So this process moves into a leaf of its own
// cgroup if it is alone there. If that cgroup has a limit, there is no other place, and the rest
// move too: a container's init, say, or a job's shell. The limit still holds for them.
func findUnified(dirs []string) (place, error) {
	host := hostlimit.This
	if own := dirs[0]; host.Limited(own) || filepath.Base(own) != harnessLeaf && host.Read(own+"/cgroup.procs") == fmt.Sprint(os.Getpid()) {
		vacate(own)
	}
	for _, dir := range dirs {
		if unix.Access(dir+"/cgroup.procs", unix.W_OK) == nil && unix.Access(dir, unix.W_OK) == nil {
			if controllers := enable(dir); controllers != nil {
				return place{dir, controllers}, nil
			}
		}
		if host.Limited(dir) {
			break
		}
	}
	return place{}, errors.New("no cgroup with the memory and pids controllers is delegated to this user")
}

// vacate moves a cgroup's processes into its harnessLeaf, unless it lacks the controllers anyway.
// If that fails, so does enable.
func vacate(dir string) {
	leaf := filepath.Join(dir, harnessLeaf)
	if !hasControllers(strings.Fields(hostlimit.This.Read(dir+"/cgroup.controllers"))) || os.MkdirAll(leaf, 0o755) != nil {
		return
	}
	for range 5 { // A process may fork before it is moved.
		for pid := range strings.FieldsSeq(hostlimit.This.Read(dir + "/cgroup.procs")) {
			_ = write(leaf, "cgroup.procs", pid)
		}
	}
}

// enable passes controllers down from a cgroup, and returns them if memory and pids are among them.
func enable(dir string) []string {
	if write(dir, "cgroup.subtree_control", "+memory +pids") == nil {
		_ = write(dir, "cgroup.subtree_control", "+cpu") // Often it is not delegated.
	}
	if enabled := strings.Fields(hostlimit.This.Read(dir + "/cgroup.subtree_control")); hasControllers(enabled) {
		return enabled
	}
	return nil
}

func hasControllers(names []string) bool {
	return slices.Contains(names, "memory") && slices.Contains(names, "pids")
}
