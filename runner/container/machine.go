package container

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/cgroups"
	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/wire"
	"github.com/reprise/reprise/runner"
)

// machine is one agent and its namespaces. Stop undoes whatever part of start was done.
type machine struct {
	backend  *Backend
	template *template
	// inUse says that the machine is no spare, and so counts as a user of its template.
	inUse   bool
	group   *cgroups.Group
	scratch string
	console *os.File
	link    *net.UnixConn
	control *net.UnixConn

	mu      sync.Mutex
	pidfd   int
	stopped bool
	ending  runner.Ending
	err     error
}

// startMachine returns as soon as the agent exists. It makes its root meanwhile.
func startMachine(b *Backend, t *template) (*machine, error) {
	m := &machine{backend: b, template: t, pidfd: -1}
	if err := m.start(t.key.limits); err != nil {
		_, cleanup := m.Stop()
		return nil, errors.Join(err, cleanup)
	}
	return m, nil
}

func (m *machine) start(limits runner.Limits) (err error) {
	var spawn wire.Spawn
	if m.template.onDisk {
		if m.scratch, err = os.MkdirTemp(m.backend.work.Path, ""); err != nil {
			return err
		}
		spawn.Scratch = filepath.Base(m.scratch)
	}
	if err := m.request(spawn, limits); err != nil {
		return err
	}
	var spawned wire.Spawned
	fds, err := wire.ReceivePacket(m.control, &spawned)
	if err != nil {
		return runner.ErrKilled
	}
	if len(fds) == 0 {
		return errors.New(spawned.Error)
	}
	m.pidfd = fds[0]
	return nil
}

func (m *machine) request(spawn wire.Spawn, limits runner.Limits) error {
	console, err := unix.MemfdCreate("console", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	m.console = os.NewFile(uintptr(console), "console")
	var control, link *os.File
	if m.control, control, err = wire.SocketPair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	if m.link, link, err = wire.SocketPair(unix.SOCK_STREAM); err != nil {
		return err
	}
	defer func() { _ = link.Close() }()
	fds := []int{int(control.Fd()), int(link.Fd()), console}
	if m.backend.cgroups != nil {
		m.group, err = m.backend.cgroups.Get(cgroups.Limits{Memory: limits.Memory, CPUs: limits.CPUs, Processes: limits.Processes})
		if err != nil {
			return err
		}
		fds = append(fds, m.group.Dirs...)
	}
	if err := wire.SendPacket(m.template.requests, spawn, fds...); err != nil {
		m.template.dead.Store(true)
		return errors.Join(runner.ErrKilled, err)
	}
	return nil
}

// Connect hands out the link, which only Stop closes: whether it was still open then tells a
// death from a stop.
func (m *machine) Connect(context.Context) (io.ReadWriteCloser, error) { return session{m.link}, nil }

type session struct{ *net.UnixConn }

func (s session) Close() error { return s.CloseRead() }

// Processes goes through the sandbox's own /proc, since forks of the warm interpreter are in the
// agent's namespace without being its descendants.
func (m *machine) Processes() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", m.pidfd))
	_, rest, _ := strings.Cut(string(info), "\nPid:\t")
	pid, _, _ := strings.Cut(rest, "\n")
	if pid == "" {
		return nil
	}
	dirs, _ := filepath.Glob("/proc/" + pid + "/root/proc/[0-9]*")
	if len(dirs) < 2 { // The agent is alone: it is starting, or its turn at the interpreter is to come.
		return nil
	}
	return dirs
}

// Overhead picks the agent.
func (m *machine) Overhead(process string) bool { return filepath.Base(process) == "1" }

func (m *machine) Stop() (runner.Ending, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return m.ending, m.err
	}
	m.stopped = true
	if m.pidfd >= 0 {
		m.kill()
	}
	for _, conn := range []*net.UnixConn{m.link, m.control} {
		if conn != nil {
			_ = conn.Close()
		}
	}
	if m.console != nil {
		said := make([]byte, 1000)
		n, _ := m.console.ReadAt(said, 0)
		m.ending.Console = string(said[:n])
		_ = m.console.Close()
	}
	if m.group != nil {
		m.backend.cgroups.Put(m.group)
	}
	if m.scratch != "" {
		m.err = lease.RemoveAll(m.scratch)
	}
	if m.inUse {
		m.backend.release(m.template)
	}
	return m.ending, m.err
}

// kill returns when every process of the sandbox has ended. Nothing inside can send its PID 1 a
// signal that kills, so an agent that was found dead of one was killed from outside.
func (m *machine) kill() {
	wasDead := hungUp(m.link)
	_ = unix.PidfdSendSignal(m.pidfd, unix.SIGKILL, nil, 0) // It may have exited.
	var exited wire.Exited
	if _, err := wire.ReceivePacket(m.control, &exited); err != nil {
		m.template.dead.Store(true)
		<-m.template.exited
		exited.Signaled, wasDead = true, true
	}
	m.ending.Killed = wasDead && exited.Signaled
	_ = unix.Close(m.pidfd)
	m.pidfd = -1
}

func hungUp(conn *net.UnixConn) (hup bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			polled := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(polled, 0)
			hup = polled[0].Revents&unix.POLLHUP != 0
		})
	}
	return hup
}
