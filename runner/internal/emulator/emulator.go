// Package emulator runs programs on an emulated x86-64 host that has working KVM, so that the real
// Firecracker can be tested where the machine's own KVM is missing or boots nothing.
//
// The host is QEMU without acceleration, with one or two CPUs and no network. Its /init
// is the program that called Run, which must be static and must call Init first thing.
package emulator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"

	"github.com/reprise/reprise/runner/internal/guestfile"
	"github.com/reprise/reprise/runner/internal/kernel"
)

// QEMU is the program that emulates the host.
const QEMU = "qemu-system-x86_64"

// cpu lacks the features that software prefers and QEMU is slow at: copies by the byte, wide
// vectors, and a fifth level of page tables. Keep those that have state for XSAVE: guests crash without.
const cpu = "max,-erms,-fsrm,-avx2,-la57"

// hostModules give the host its disk, overlays, networks for Compose services, and KVM. QEMU emulates only AMD's virtualization.
var hostModules = []string{"virtio_pci", "virtio_blk", "ext4", "overlay", "veth", "bridge", "kvm_amd"}

// MostCPUs returns how many CPUs an emulated host can have. With a second one, QEMU 7.2 loses many of the
// host's guests, and QEMU 10 a few. The versions between have not been tried.
func MostCPUs(ctx context.Context) int {
	out, _ := exec.CommandContext(ctx, QEMU, "--version").Output() // Run reports a QEMU that does not start.
	var major int
	if _, _ = fmt.Sscanf(string(out), "QEMU emulator version %d", &major); major < 10 {
		return 1
	}
	return 2
}

// Job is a command to run.
type Job struct {
	// Argv starts with a path on the emulated host.
	Argv []string
	// User is the id of an ordinary user to run as, or 0 for root.
	User int
}

// Host says what the emulated host holds, beside a shell, Python and the usual small programs.
type Host struct {
	// Kernel is a distribution's kernel. The host boots it, and has it as $REPRISE_KERNEL.
	Kernel *kernel.Kernel
	// CPUs is at most MostCPUs.
	CPUs int
	// Programs are copied with their libraries, and are on the host's PATH.
	Programs []string
	// Files maps a path on the host to a file or folder to copy there.
	Files map[string]string
	// Env is added to each job's environment.
	Env []string
}

// plan is what Run hands to Init, in planFile.
type plan struct {
	Modules []string
	Env     []string
	Jobs    []Job
}

const planFile = "/emulator.json"

// Run boots the host and runs every job in turn, with their output going to out as it comes.
// It returns the first exit status that is not 0. If the host freezes, as QEMU now and then does,
// Run says so and starts over, once, on a new one.
func (h Host) Run(ctx context.Context, out io.Writer, jobs ...Job) (int, error) {
	status, err := h.runOnce(ctx, out, jobs)
	if errors.Is(err, errFrozen) {
		_, _ = fmt.Fprintf(out, "\n%v. Trying once more, on a new one.\n", err)
		return h.runOnce(ctx, out, jobs)
	}
	return status, err
}

func (h Host) runOnce(ctx context.Context, out io.Writer, jobs []Job) (status int, err error) {
	dir, err := os.MkdirTemp("", "reprise-emulator-")
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	env, err := h.makeDisk(ctx, dir)
	if err != nil {
		return 0, err
	}
	if err := h.makeInitrd(filepath.Join(dir, "initrd"), plan{Env: append(env, h.Env...), Jobs: jobs}); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	cmd := exec.CommandContext(ctx, QEMU, "-accel", "tcg", "-cpu", cpu, "-M", "q35", "-smp", strconv.Itoa(h.CPUs), "-m", "2048",
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot", "-serial", "stdio", "-serial", "file:status",
		"-drive", "file=disk,format=raw,if=virtio,cache=unsafe", "-kernel", h.Kernel.Path, "-initrd", "initrd",
		"-append", "console=ttyS0 quiet loglevel=3 panic=-1 mitigations=off nowatchdog cryptomgr.notests no_timer_check")
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	console, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	runtime.LockOSThread() // The signal comes when this thread ends.
	defer runtime.UnlockOSThread()
	if err = cmd.Start(); err == nil {
		prioritize(cmd.Process.Pid)
		go nudge(console)
		go func() { cancel(watchHeartbeat(ctx, cmd.Process.Pid, filepath.Join(dir, "status"), freezeTimeout)) }()
		err = cmd.Wait()
	}
	if err != nil {
		return 0, cmp.Or(context.Cause(ctx), fmt.Errorf("%s: %w", QEMU, err))
	}
	said, _ := os.ReadFile(filepath.Join(dir, "status"))
	if status, err = strconv.Atoi(string(bytes.TrimSpace(said))); err != nil {
		return 0, errors.New("the emulated host stopped before its jobs had ended")
	}
	return status, nil
}

// prioritize gives QEMU's session cores of its own, if this user may. The emulated host cannot tell
// when it is kept waiting, so its time limits would run out beside tests that load every core.
func prioritize(pid int) {
	const nice = -15
	_ = syscall.Setpriority(syscall.PRIO_PGRP, pid, nice)
	_ = os.WriteFile(fmt.Sprintf("/proc/%d/autogroup", pid), fmt.Append(nil, nice), 0) // Where each session is scheduled as one.
}

func (h Host) makeInitrd(path string, p plan) error {
	self, err := guestfile.Read("/proc/self/exe") // Like the guest, it must run without libraries.
	if err != nil {
		return err
	}
	modules, err := h.Kernel.Modules(hostModules...)
	if err != nil {
		return err
	}
	p.Modules = kernel.Paths(modules)
	text, _ := json.Marshal(p) // Plain structs always marshal.
	return os.WriteFile(path, kernel.Initrd(self.Bytes, append(modules, kernel.File{Path: planFile, Data: text})), 0o600)
}

// String is the job as one would type it.
func (j Job) String() string {
	if j.User != 0 {
		return fmt.Sprintf("%s (as user %d)", strings.Join(j.Argv, " "), j.User)
	}
	return strings.Join(j.Argv, " ")
}
