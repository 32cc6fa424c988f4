package firecracker

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/hostlimit"
	"github.com/reprise/reprise/runner/internal/kernel"
)

// oldestVersion is the major and minor number of the oldest Firecracker that we accept.
var oldestVersion = []int{1, 16}

// host is what the backend needs from the machine that it runs on.
type host struct {
	firecracker, version string
	// jailer is empty if monitors are not jailed.
	jailer string
	mkfs   string
	kernel *kernel.Kernel
}

// inspectHost reports everything that is missing at once.
func inspectHost(config Config) (h host, err error) {
	var problems [6]error
	h.firecracker, h.version, problems[0] = findRelease("firecracker")
	problems[1] = checkKVM("/dev/kvm")
	h.kernel, problems[2] = kernel.Find(config.Kernel)
	h.mkfs, problems[3] = findMkfs()
	if os.Geteuid() == 0 && !config.NoJailer && problems[0] == nil {
		h.jailer, _, problems[4] = findRelease("jailer")
		if !hasSysAdmin(hostlimit.This) {
			problems[5] = errors.New(noSysAdmin + ": " + noSysAdminCure)
		}
	}
	return h, errors.Join(problems[:]...)
}

var versionPattern = regexp.MustCompile(`^\w+ v((\d+)\.(\d+)\S*)`)

// findRelease finds one of the programs of a Firecracker release.
func findRelease(name string) (path, version string, err error) {
	cure := fmt.Sprintf("put firecracker and jailer from release %d.%d or later on PATH (https://github.com/firecracker-microvm/firecracker/releases)",
		oldestVersion[0], oldestVersion[1])
	if path, err = exec.LookPath(name); err != nil {
		return "", "", fmt.Errorf("%s is not on PATH: %s", name, cure)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	match := versionPattern.FindStringSubmatch(string(out))
	if match == nil {
		return "", "", errors.Join(fmt.Errorf("%s does not tell its version: %s", path, cure), err)
	}
	major, _ := strconv.Atoi(match[2])
	minor, _ := strconv.Atoi(match[3])
	if slices.Compare([]int{major, minor}, oldestVersion) < 0 {
		return "", "", fmt.Errorf("%s is version %s, which is too old: %s", path, match[1], cure)
	}
	return path, match[1], nil
}

func checkKVM(device string) error {
	file, err := os.OpenFile(device, os.O_RDWR, 0)
	switch {
	case err == nil:
		return file.Close()
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("this user may not open %s: run `sudo usermod -aG kvm $USER` and log in again; in Docker, add `--device /dev/kvm`", device)
	}
	return fmt.Errorf("%w: turn on virtualization in the firmware and run `sudo modprobe kvm_intel` (or kvm_amd); "+
		"in a cloud, take a bare-metal host or turn on nested virtualization; in Docker, add `--device /dev/kvm`", err)
}

// findMkfs also looks where an ordinary user's PATH does not.
func findMkfs() (string, error) {
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mkfs.ext4 is missing: install the e2fsprogs package")
}

// bootHint names a known reason for which this host's KVM opens but boots nothing.
func bootHint() string {
	if _, err := os.Stat("/sys/module/kvm_pvm"); err == nil {
		return " (this host's KVM is PVM, which runs only guest kernels built for it: name one with --kernel, or use another backend)"
	}
	return ""
}

// platform describes the host's kernel and its first CPU, less what differs from one look to the next.
func platform() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad pointer.
	parts := []string{unix.ByteSliceToString(name.Release[:]), unix.ByteSliceToString(name.Machine[:])}
	stable := []string{
		"vendor_id", "cpu family", "model", "model name", "stepping", "microcode", "flags",
		"CPU implementer", "CPU architecture", "CPU variant", "CPU part", "CPU revision", "Features",
	}
	info, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(info), "\n\n")
	for line := range strings.Lines(first) {
		if key, _, _ := strings.Cut(line, ":"); slices.Contains(stable, strings.TrimSpace(key)) {
			parts = append(parts, line)
		}
	}
	return strings.Join(parts, " ")
}
