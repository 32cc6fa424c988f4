package firecracker

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
)

// A monitor's files are in WORK/monitorsDir/ID/rootDir, as the jailer would have it.
const (
	monitorsDir = "firecracker"
	rootDir     = "root"
)

// The files in a monitor's folder. A snapshot is the first three, or the first and patches for the other two.
const (
	stateFile   = "state"
	memoryFile  = "memory"
	diskFile    = "disk"
	imageFile   = "image"
	hostFile    = "host"
	agentFile   = "agent"
	kernelFile  = "kernel"
	initrdFile  = "initrd"
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
)

// startTimeout is how long a monitor may take to open its socket, and a guest to accept a connection.
const startTimeout = 2 * time.Minute

// stopSignal is how we end a monitor. It is as fatal as SIGKILL, but no one else sends it, so the
// exit status tells who came first.
const stopSignal = syscall.SIGPWR

// fewDescriptors is a script that runs a program under the soft limit on open files that the jailer sets.
// Firecracker grows its table of descriptors to that limit as it starts, which takes 8 MiB at 1,048,576.
const fewDescriptors = `ulimit -S -n 2048 2>/dev/null; exec "$@"`

// vmm is one Firecracker process and its folder.
type vmm struct {
	dir string
	// user is the owner of its jail, or 0 if it has none.
	user int
	// diskOf is the snapshot that its private disk is a fresh copy of, if any.
	diskOf string
	// disk is that disk, open for reading from the start of the guest.
	disk *os.File

	api      *api
	cmd      *exec.Cmd
	console  console
	lifeline *os.File
	exited   chan struct{}

	once   sync.Once
	ending runner.Ending
	err    error
}

func (v *vmm) path(name string) string { return filepath.Join(v.dir, rootDir, name) }

// startVMM returns a monitor that answers on its API, with a copy of the snapshot's disk if one is named.
func (b *Backend) startVMM(ctx context.Context, snapshot string) (*vmm, error) {
	if _, err := b.work.Renew(); err != nil {
		return nil, err
	}
	monitors := filepath.Join(b.work.Path, monitorsDir)
	if err := os.MkdirAll(monitors, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(monitors, "")
	if err != nil {
		return nil, err
	}
	v := &vmm{dir: dir, exited: make(chan struct{})}
	v.api = newAPI(v.path(apiSocket))
	argv := []string{"/bin/sh", "-c", fewDescriptors, "sh", b.firecracker}
	if err = os.Mkdir(v.path(""), 0o700); err == nil && b.jailer != "" {
		argv, err = b.jail(v)
	}
	if err == nil {
		err = v.spawn(b.group.Command(append(argv, "--api-sock", apiSocket, "--level", "Error")))
	}
	if err == nil && snapshot != "" {
		err = v.copyDisk(snapshot)
	}
	if err == nil {
		err = v.retry(ctx, v.api.ping)
	}
	if err != nil {
		return nil, v.abandon(fmt.Errorf("starting %s: %w", filepath.Base(b.firecracker), err))
	}
	return v, nil
}

// spawn starts the process, and has the kernel kill it when this one dies. A parent-death signal
// would not survive the jailer's change of user, so the signal comes from its standard input: a
// pipe that is never written to, and that raises SIGKILL when our end closes.
func (v *vmm) spawn(argv []string) error {
	input, lifeline, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = input.Close() }()
	v.lifeline = lifeline
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = v.path(""), []string{}
	cmd.Stdin, cmd.Stdout, cmd.Stderr = input, &v.console, &v.console
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	v.cmd = cmd
	for _, setting := range [][2]int{{unix.F_SETOWN, cmd.Process.Pid}, {unix.F_SETSIG, int(unix.SIGKILL)}, {unix.F_SETFL, unix.O_ASYNC | unix.O_NONBLOCK}} {
		if err == nil {
			_, err = unix.FcntlInt(input.Fd(), setting[0], setting[1])
		}
	}
	go func() {
		_ = cmd.Wait() // stop reads the status.
		close(v.exited)
	}()
	return os.NewSyscallError("fcntl", err)
}

// retry calls try until it succeeds, the monitor exits, or startTimeout passes. The pauses grow with
// the wait, so that they add little to a short one and take little from a long one.
func (v *vmm) retry(ctx context.Context, try func(context.Context) error) error {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("no answer in %s", startTimeout))
	defer cancel()
	for try(ctx) != nil {
		select {
		case <-v.exited:
			return fmt.Errorf("the monitor ended (%s)", v.cmd.ProcessState)
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(200*time.Microsecond+time.Since(began)/16, 100*time.Millisecond)):
		}
	}
	return nil
}

// stop ends the process and removes its folder, however much of either there is.
func (v *vmm) stop() (runner.Ending, error) {
	v.once.Do(func() {
		if v.cmd != nil {
			// The first fatal signal fixes the status. Only a process that someone has suspended
			// is left for the second, and then it rightly counts as killed from outside.
			_ = v.cmd.Process.Signal(stopSignal)
			_ = v.cmd.Process.Kill()
			<-v.exited
			v.ending = runner.Ending{Killed: killed(v.cmd.ProcessState), Console: v.console.String()}
		}
		_, _ = v.lifeline.Close(), v.disk.Close()
		v.api.close()
		v.err = os.RemoveAll(v.dir)
	})
	return v.ending, v.err
}

// killed reports whether a signal other than ours ended a monitor. Firecracker catches some, and
// exits with a code above 128. A guest that resets or faults makes it exit with 0 or 1.
func killed(state *os.ProcessState) bool {
	status := state.Sys().(syscall.WaitStatus)
	if status.Signaled() {
		return status.Signal() != stopSignal
	}
	const badConfiguration, badArguments = 152, 153
	code := status.ExitStatus()
	return code > 128 && code != badConfiguration && code != badArguments
}

// abandon stops a monitor that failed with err, and adds what its end tells.
func (v *vmm) abandon(err error) error {
	ending, cleanup := v.stop()
	if ending.Killed {
		err = fmt.Errorf("%w: %w", runner.ErrKilled, err)
	}
	if ending.Console != "" {
		err = fmt.Errorf("%w: %s", err, ending.Console)
	}
	return errors.Join(err, cleanup)
}
