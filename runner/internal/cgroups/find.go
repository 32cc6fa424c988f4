package cgroups

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/cgroups/v3"
	"golang.org/x/sys/unix"
)

const mountPoint = "/sys/fs/cgroup"

// place is a cgroup under which this process may make others.
type place struct {
	dir         string
	controllers []string
}

// findPlaces returns one place on cgroup v2, and one for each controller on v1.
func findPlaces() (places []place, version int, err error) {
	own, unified, err := cgroups.ParseCgroupFileUnified("/proc/self/cgroup")
	if err != nil {
		return nil, 0, err
	}
	if _, err := os.Stat(mountPoint + "/cgroup.controllers"); err == nil {
		p, err := findUnified(filepath.Join(mountPoint, unified))
		return []place{p}, 2, err
	}
	for _, controller := range []string{"memory", "pids", "cpu", "cpuacct"} {
		dir := filepath.Join(mountPoint, controller, own[controller])
		if _, err := os.Stat(dir); err != nil { // In a container, the mount is our own cgroup.
			dir = filepath.Join(mountPoint, controller)
		}
		if controller == "cpuacct" && unix.Access(dir+"/cpu.shares", unix.F_OK) == nil {
			continue // Most hosts mount it together with cpu.
		}
		if _, err := os.Stat(dir + "/tasks"); err == nil && unix.Access(dir, unix.W_OK) == nil {
			places = append(places, place{dir, []string{controller}})
		} else if controller == "memory" || controller == "pids" {
			return nil, 0, fmt.Errorf("this user cannot make a cgroup in %s", dir)
		}
	}
	return places, 1, nil
}

// findUnified prefers this process's own cgroup, so that limits on it cover the sandboxes too. As
// a cgroup with processes cannot pass controllers down, that needs this process to be alone there.
// Otherwise it takes the nearest one above that this user may add to.
func findUnified(own string) (place, error) {
	const leaf = "harness"
	if procs, _ := os.ReadFile(own + "/cgroup.procs"); filepath.Base(own) != leaf && strings.TrimSpace(string(procs)) == fmt.Sprint(os.Getpid()) {
		if os.MkdirAll(filepath.Join(own, leaf), 0o755) == nil {
			_ = write(filepath.Join(own, leaf), "cgroup.procs", 0) // If it fails, so does enable.
		}
	}
	for dir := own; strings.HasPrefix(dir, mountPoint); dir = filepath.Dir(dir) {
		if unix.Access(dir+"/cgroup.procs", unix.W_OK) != nil || unix.Access(dir, unix.W_OK) != nil {
			continue
		}
		if controllers := enable(dir); controllers != nil {
			return place{dir, controllers}, nil
		}
	}
	return place{}, errors.New("no cgroup with the memory and pids controllers is delegated to this user")
}

// enable passes controllers down from a cgroup, and returns them if memory and pids are among them.
func enable(dir string) []string {
	if write(dir, "cgroup.subtree_control", "+memory +pids") == nil {
		_ = write(dir, "cgroup.subtree_control", "+cpu") // Often it is not delegated.
	}
	text, _ := os.ReadFile(dir + "/cgroup.subtree_control")
	if enabled := strings.Fields(string(text)); slices.Contains(enabled, "memory") && slices.Contains(enabled, "pids") {
		return enabled
	}
	return nil
}
