package container

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/internal/cgroups"
	"github.com/reprise/reprise/runner/internal/wire"
)

// markerFile is in each disk that is a folder on the host. A deletion of the cache takes it, even if
// the folder survives because the sandbox is writing there.
const markerFile = "in-use"

// machine is one sandbox of a guest's.
type machine struct {
	guest *guest
	// inUse says that the machine is no spare, and so counts as a user of its template.
	inUse   bool
	scratch string
	link    *net.UnixConn

	mu      sync.Mutex
	stopped bool
	// starved is Starved as it was when the guest was killed.
	starved bool
	ending  runner.Ending
	err     error
}

// newMachine returns as soon as the guest has the order, and kills it on failure. It makes the
// sandbox's root meanwhile.
func (a *guest) newMachine() (*machine, error) {
	m := &machine{guest: a}
	if err := m.order(); err != nil {
		_, cleanup := m.Stop()
		return nil, errors.Join(err, cleanup)
	}
	return m, nil
}

func (m *machine) order() (err error) {
	var order wire.Order
	if m.guest.template.onDisk {
		if m.scratch, err = os.MkdirTemp(m.guest.backend.work.Path, ""); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(m.scratch, markerFile), nil, 0o600); err != nil {
			return err
		}
		order.Scratch = filepath.Base(m.scratch)
	}
	var link *os.File
	if m.link, link, err = wire.SocketPair(unix.SOCK_STREAM); err != nil {
		return err
	}
	defer func() { _ = link.Close() }()
	fds := []int{int(link.Fd())}
	if !m.guest.ordered {
		if devices := newDevices(); devices != nil {
			defer func() { _ = devices.Close() }()
			fds = append(fds, int(devices.Fd()))
		}
	}
	m.guest.ordered = true
	// A guest that is dead already shows in the link, and Stop then says why.
	_ = wire.SendPacket(m.guest.orders, order, fds...)
	return nil
}

// Connect hands out the link, which only Stop closes: whether it was still open then tells a
// death from a stop.
func (m *machine) Connect(context.Context) (io.ReadWriteCloser, error) {
	return session{m.link, m}, nil
}

type session struct {
	*net.UnixConn
	machine *machine
}

// Read withholds what a guest says once its disk has been deleted, since its commands then fail
// through no fault of their own.
func (s session) Read(p []byte) (int, error) {
	n, err := s.UnixConn.Read(p)
	if s.machine.lostDisk() {
		return 0, runner.ErrKilled
	}
	return n, err
}

// lostDisk reports whether the sandbox's disk is a folder on the host that has been deleted.
func (m *machine) lostDisk() bool {
	return m.scratch != "" && unix.Access(filepath.Join(m.scratch, markerFile), unix.F_OK) != nil
}

func (s session) Close() error { return s.CloseRead() }

// Processes goes through the sandbox's own /proc, since forks of the warm interpreter are in the
// guest's namespace without being its descendants.
func (m *machine) Processes() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return nil
	}
	pid := m.guest.pid()
	if pid == "" {
		return nil
	}
	dirs, _ := filepath.Glob("/proc/" + pid + "/root/proc/[0-9]*")
	if len(dirs) < 2 { // The guest is alone: it is starting, or its turn at the interpreter is to come.
		return nil
	}
	slices.SortStableFunc(dirs, func(a, b string) int { return len(a) - len(b) }) // By pid, which is by age.
	return dirs
}

// IsHelper picks the guest.
func (m *machine) IsHelper(process string) bool { return filepath.Base(process) == "1" }

// CPUTime implements runner.CPUMeter.
func (m *machine) CPUTime() time.Duration { return m.guest.group.CPUTime() }

// Starved implements runner.MemorySharer. The guest reports every kill in its cgroup.
func (m *machine) Starved(reported bool) bool {
	if !reported {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped { // Its cgroup may be another's by now.
		return m.starved
	}
	return m.guest.group.OOM() == cgroups.Shortage
}

// Stop gives the guest its next machine, as a spare, if there is room for one and it has cleared
// this one away. Otherwise it kills the guest.
func (m *machine) Stop() (runner.Ending, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return m.ending, m.err
	}
	m.stopped = true
	a, t := m.guest, m.guest.template
	wasDead := m.link != nil && wire.HungUp(m.link, 0)
	if m.link != nil {
		_ = m.link.Close()
	}
	lostDisk := m.lostDisk()
	keep := m.inUse && !wasDead && !lostDisk && t.spares.reserve()
	if keep && a.cleared() {
		t.spares.add(a.newMachine())
	} else {
		if keep {
			t.spares.add(nil, runner.ErrKilled)
		}
		m.starved = a.group.OOM() == cgroups.Shortage
		// Nothing inside can send its PID 1 a signal that kills, so a guest that was found dead of
		// one was killed from outside.
		death := a.kill()
		m.ending = runner.Ending{Killed: wasDead && death.signaled || death.orphaned || lostDisk || m.starved, Console: death.console}
	}
	if m.scratch != "" {
		m.err = lease.RemoveAll(m.scratch)
	}
	if m.inUse {
		a.backend.release(t)
	}
	return m.ending, m.err
}
