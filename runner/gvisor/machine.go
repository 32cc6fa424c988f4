package gvisor

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/procfs"
	"github.com/reprise/reprise/runner/internal/wire"
)

// kernelMemory is room for gVisor itself, beside the sandbox's memory and disk.
const kernelMemory = 512 << 20

// machine is one runsc in the foreground. Its kernel and file server die with it, and it dies with
// this process. Stop undoes whatever part of start was done.
type machine struct {
	backend *Backend
	dir, id string
	// reusable is set by RestoreReusable. binding is nil for any other machine, and for one with several CPUs.
	reusable bool
	binding  *binding

	groupMu sync.Mutex
	// group is nil without cgroups, and after Stop. starved then keeps what Starved would have found in it.
	group   *cgroups.Group
	starved bool

	// in and out are the guest's standard input and output.
	in, out *os.File
	reader  *bufio.Reader
	cmd     *exec.Cmd
	exited  chan struct{}

	frozen frozenPages

	once   sync.Once
	ending runner.Ending
	err    error
}

func (m *machine) flags() []string {
	return []string{
		m.backend.runsc, "--root", m.dir, "--network=none", "--net-raw", "--overlay2=none", "--ignore-cgroups",
		"--file-access-mounts=exclusive", "--log", filepath.Join(m.dir, "log"),
	}
}

func (m *machine) start(spec runner.Spec, tree wire.Root, verb []string) (err error) {
	m.id = strings.ToLower(rand.Text()[:10])
	if m.dir, err = os.MkdirTemp(m.backend.work.Path, ""); err != nil {
		return err
	}
	if verb[0] == "run" { // A restored guest has made them.
		tree.FIFOs = findFIFOs(tree.Top)
	}
	if err := writeBundle(m.dir, m.backend.root(), spec, tree); err != nil {
		return err
	}
	argv := slices.Concat(m.flags(), verb, []string{"--bundle", m.dir, m.id})
	if m.backend.cgroups != nil {
		limits := spec.Limits
		// Each process of the guest takes a few threads of the host, and gVisor's kernel takes a CPU.
		m.group, err = m.backend.cgroups.Get(cgroups.Limits{
			Memory: limits.Memory + limits.Disk + kernelMemory, CPUs: limits.CPUs + 1, Processes: 8*limits.Processes + 2048,
		})
		if err != nil {
			return err
		}
	}
	if m.reusable && spec.Limits.CPUs == 1 {
		m.binding = m.backend.cores.bind(m.Processes)
	}
	if err := m.launch(m.group.Command(argv)); err != nil {
		return err
	}
	m.binding.resume()
	return nil
}

func (m *machine) launch(argv []string) (err error) {
	var stdin, stdout *os.File
	if stdin, m.in, err = os.Pipe(); err != nil {
		return err
	}
	defer func() { _ = stdin.Close() }()
	if m.out, stdout, err = os.Pipe(); err != nil {
		return err
	}
	defer func() { _ = stdout.Close() }()
	// A download goes through the first pipe, and an upload through the second. Small ones still work.
	for _, pipe := range []*os.File{stdin, stdout} {
		_, _ = unix.FcntlInt(pipe.Fd(), unix.F_SETPIPE_SZ, 1<<20)
	}
	console, err := os.Create(filepath.Join(m.dir, "console"))
	if err != nil {
		return err
	}
	defer func() { _ = console.Close() }()
	m.reader = bufio.NewReaderSize(m.out, 64<<10)
	cmd := &exec.Cmd{Path: argv[0], Args: argv, Env: []string{}, Dir: m.dir, Stdin: stdin, Stdout: stdout, Stderr: console, SysProcAttr: attributes()}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		// Pdeathsig is tied to the thread that started the child. That ends with this goroutine, and its tuning with it.
		if runtime.LockOSThread(); m.reusable {
			tuneThread(m.binding)
		}
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // Stop reads the status.
			close(exited)
		}
	}()
	if err := <-started; err != nil {
		return err
	}
	m.cmd, m.exited = cmd, exited
	return nil
}

// attributes give an ordinary user's runsc namespaces of its own, as its --rootless cannot restore.
func attributes() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		attr.Cloneflags = unix.CLONE_NEWUSER | unix.CLONE_NEWNS
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

func (m *machine) Connect(context.Context) (io.ReadWriteCloser, error) {
	return wire.Pipe(m.reader, m.in), nil
}

func (m *machine) Freeze(ctx context.Context, dir string) error {
	argv := append(m.flags(), "checkpoint", "--leave-running", "--compression=none", "--image-path", dir, m.id)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = m.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("runsc checkpoint: %w: %.1000s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

func (m *machine) Processes() []string {
	select {
	case <-m.exited: // Its pid may be another's by now.
		return nil
	default:
		return procfs.Descendants(fmt.Sprint("/proc/", m.cmd.Process.Pid))
	}
}

// IsHelper picks gVisor's kernel and file server, which spend CPU time on waiting. The guest's own
// code runs in processes below them.
func (m *machine) IsHelper(process string) bool {
	commandLine, _ := os.ReadFile(process + "/cmdline")
	return bytes.HasPrefix(commandLine, []byte("runsc-"))
}

// Starved implements runner.MemorySharer. To the guest, the process was only killed.
func (m *machine) Starved(bool) bool {
	m.groupMu.Lock()
	defer m.groupMu.Unlock()
	return m.starved || m.group.OOM() == cgroups.Shortage
}

// releaseGroup gives the cgroup back, for another machine to use, and returns its verdict.
func (m *machine) releaseGroup() cgroups.OOM {
	m.groupMu.Lock()
	defer m.groupMu.Unlock()
	oom := m.group.OOM()
	if m.group != nil {
		m.backend.cgroups.Put(m.group)
	}
	m.group, m.starved = nil, oom == cgroups.Shortage
	return oom
}

func (m *machine) Stop() (runner.Ending, error) {
	m.once.Do(func() {
		if m.binding.end(); m.cmd != nil {
			m.kill()
		}
		for _, pipe := range []*os.File{m.in, m.out} {
			_ = pipe.Close() // It may be nil.
		}
		oom := m.releaseGroup()
		m.ending.OutOfMemory, m.ending.Killed = oom == cgroups.OwnLimit, m.ending.Killed || oom == cgroups.Shortage
		if m.dir != "" {
			m.ending.Console = readConsole(filepath.Join(m.dir, "console"))
			m.err = lease.RemoveAll(m.dir)
		}
	})
	return m.ending, m.err
}

// kill returns when gVisor's kernel has gone, which closes the last copy of the guest's output.
func (m *machine) kill() {
	if wire.HungUp(m.out, 0) {
		select {
		case <-m.exited:
			m.ending.Killed = m.cmd.ProcessState.ExitCode() != wire.GuestEnded
		case <-time.After(10 * time.Second):
			m.ending.Killed = true
		}
	}
	_ = m.cmd.Process.Kill() // It may have exited.
	<-m.exited
	_ = m.in.Close() // A kernel that missed its parent's death ends with its guest.
	wire.HungUp(m.out, 10*time.Second)
}

func readConsole(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.LimitReader(file, 1500))
	return string(text)
}
