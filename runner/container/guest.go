package container

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/wire"
)

// clearTimeout is how long a guest may take to clear a sandbox away before it is killed instead.
const clearTimeout = 2 * time.Second

// guest is the host's handle on a guest, with its process namespace and its cgroup. It serves
// one machine at a time.
type guest struct {
	backend  *Backend
	template *template
	group    *cgroups.Group
	console  *os.File
	// orders leads to the guest, and control to the template, which reports its end.
	orders, control *net.UnixConn
	pidfd           int
	// ordered says that it has been asked for a sandbox.
	ordered bool
}

// startMachine starts a guest, and its first machine.
func startMachine(b *Backend, t *template) (*machine, error) {
	a := &guest{backend: b, template: t, pidfd: -1}
	err := a.request()
	if err == nil {
		err = a.await()
	}
	if err != nil {
		a.kill()
		return nil, err
	}
	return a.newMachine()
}

func (a *guest) request() error {
	console, err := unix.MemfdCreate("console", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	a.console = os.NewFile(uintptr(console), "console")
	var control, orders *os.File
	if a.control, control, err = wire.SocketPair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	defer func() { _ = control.Close() }()
	if a.orders, orders, err = wire.SocketPair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	defer func() { _ = orders.Close() }()
	fds := []int{int(control.Fd()), int(orders.Fd()), console}
	if limits := a.template.key.limits; a.backend.cgroups != nil {
		a.group, err = a.backend.cgroups.Get(cgroups.Limits{Memory: limits.Memory, CPUs: limits.CPUs, Processes: limits.Processes})
		if err != nil {
			return err
		}
		fds = append(fds, a.group.Dirs...)
	}
	if err := wire.SendPacket(a.template.requests, wire.Spawn{}, fds...); err != nil {
		a.template.dead.Store(true)
		return errors.Join(runner.ErrKilled, err)
	}
	return nil
}

func (a *guest) await() error {
	var spawned wire.Spawned
	fds, err := wire.ReceivePacket(a.control, &spawned)
	if err != nil {
		return runner.ErrKilled
	}
	if len(fds) == 0 {
		return errors.New(spawned.Error)
	}
	a.pidfd = fds[0]
	return nil
}

// pid is empty for a guest that has been reaped.
func (a *guest) pid() string {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/self/fdinfo/%d", a.pidfd))
	_, rest, _ := strings.Cut(string(info), "\nPid:\t")
	pid, _, _ := strings.Cut(rest, "\n")
	return strings.TrimPrefix(pid, "-1")
}

// cleared waits for the guest to remove a sandbox whose link was closed, and reports whether it did.
func (a *guest) cleared() bool {
	_ = a.orders.SetReadDeadline(time.Now().Add(clearTimeout))
	_, err := wire.ReceivePacket(a.orders, &wire.Cleared{})
	return err == nil
}

// death is how a guest ended.
type death struct {
	// signaled is also set by the guest's own kill, and orphaned says that its template had died.
	signaled, orphaned bool
	console            string
}

// kill returns when the guest and every process of its sandbox have ended.
func (a *guest) kill() (d death) {
	if a.pidfd >= 0 {
		_ = unix.PidfdSendSignal(a.pidfd, unix.SIGKILL, nil, 0) // It may have exited.
		var exited wire.Exited
		if _, err := wire.ReceivePacket(a.control, &exited); err != nil {
			a.template.dead.Store(true)
			<-a.template.exited
			d.orphaned = true
		}
		d.signaled = exited.Signaled
		_ = unix.Close(a.pidfd)
	}
	for _, conn := range []*net.UnixConn{a.orders, a.control} {
		if conn != nil {
			_ = conn.Close()
		}
	}
	if a.console != nil {
		said := make([]byte, 1000)
		n, _ := a.console.ReadAt(said, 0)
		d.console = string(said[:n])
		_ = a.console.Close()
	}
	if a.group != nil {
		a.backend.cgroups.Put(a.group)
	}
	return d
}
