package guest

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// clearTimeout is how long the processes of a sandbox get to die before the guest ends with them.
const clearTimeout = 500 * time.Millisecond

// series is a guest on the host's kernel or on gVisor's. Starting one costs more than a short episode does, so it
// serves one sandbox after another, each in new mount and IPC namespaces and on a new overlay, but for an unusedRoot.
// Only the main thread enters them. Whenever it is in doubt about what a sandbox left, the guest
// exits, and the kernel removes it all.
type series struct {
	boot             wire.Boot
	cgroup           cgroup
	warm, candidates *interpreter
	children         reaper
	// home is the mount namespace that sandboxes are made from.
	home int
	// limits are the guest's own before any task has run.
	limits rlimits
}

// hostSeries is a series on the host's kernel, which takes its orders from a socket.
type hostSeries struct {
	series
	orders *net.UnixConn
	// quiet is what networkUse gives before any task has run.
	quiet string
	root  unusedRoot
	// entries are read with the first new namespace after a sandbox that had cells. Many guests never need them.
	entries  netEntries
	hadCells bool
}

func runSeries(boot wire.Boot) error {
	s := &hostSeries{series: series{boot: boot}}
	if err := s.start(); err != nil {
		return err
	}
	for {
		var order wire.Order
		fds, err := wire.ReceivePacket(s.orders, &order)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(fds) > 1 {
			if err := takeDevices(fds[1]); err != nil {
				return err
			}
		}
		g, err := s.enter(order)
		if err != nil {
			return err
		}
		g.serveOnMainThread(func() error { return g.serve(pollable(fds[0])) })
		if !s.clear(g) {
			return nil
		}
		if err := wire.SendPacket(s.orders, wire.Cleared{}); err != nil {
			return nil
		}
	}
}

func (s *hostSeries) start() (err error) {
	if err := s.settle(); err != nil {
		return err
	}
	if s.orders, err = wire.Socket(wire.SocketFD); err != nil {
		return err
	}
	if s.boot.SharedWarm {
		s.warm = &interpreter{}
		s.candidates = s.warm
		if s.warm.requests, err = wire.Socket(wire.WarmFD); err != nil {
			return err
		}
	}
	s.cgroup, err = openCgroup(s.boot)
	return err
}

// settle makes the present mount namespace the guest's home.
func (s *series) settle() (err error) {
	if err := protectInit(); err != nil {
		return err
	}
	setSlack(usualSlack)
	s.limits = ownLimits()
	s.children.listen()
	if err := mount("proc", "/proc", "proc", kernelFlags("/proc"), ""); err != nil {
		return err
	}
	s.home, err = unix.Open("/proc/self/ns/mnt", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return os.NewSyscallError("opening the mount namespace", err)
}

// enter makes a sandbox. It keeps the last one's network namespace only if nothing used it.
func (s *hostSeries) enter(order wire.Order) (*guest, error) {
	if s.quiet == "" || networkUse() != s.quiet {
		s.root.drop() // Its /sys shows the old one.
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return nil, os.NewSyscallError("making a network namespace", err)
		}
		if err := setUpNetwork(s.boot); err != nil {
			return nil, err
		}
		if s.quiet = networkUse(); s.hadCells && s.entries == nil {
			s.entries = readNetEntries()
		}
	}
	if order.Scratch == "" {
		return s.root.enter(&s.series)
	}
	s.root.drop()
	return s.makeSandbox(s.boot.Scratch + "/" + order.Scratch)
}

// makeSandbox moves the main thread into new namespaces, and a new root whose writes go to scratch.
func (s *series) makeSandbox(scratch string) (*guest, error) {
	if err := unshareSandbox(); err != nil {
		return nil, err
	}
	g := s.newSandbox(scratch)
	return g, g.makeRoot()
}

// newSandbox returns one that has no root yet.
func (s *series) newSandbox(scratch string) *guest {
	g := newGuest(s.boot, &s.children)
	g.cgroup, g.warm, g.candidates, g.boot.Scratch = s.cgroup, s.warm, s.candidates, scratch
	g.mainThread, g.ended = make(chan func()), make(chan struct{})
	return g
}

func unshareSandbox() error {
	return os.NewSyscallError("making mount and IPC namespaces", unix.Unshare(unix.CLONE_NEWNS|unix.CLONE_NEWIPC))
}

// clear ends a sandbox, and reports whether the guest is now as it was at its start.
func (s *hostSeries) clear(g *guest) bool {
	if !s.leave(g, func() bool { return unix.Kill(-1, unix.SIGKILL) == unix.ESRCH }) {
		return false
	}
	if s.hadCells = len(g.cells) > 0; s.hadCells && (g.members != nil || !s.entries.areIntact()) {
		s.quiet = ""
	}
	freeSharedMemory()
	return !signalsCrowded() && restartPIDs() == nil
}

// leave ends a sandbox's processes and lets go of its mounts. It calls killAll until that finds no process
// to kill. It reports whether the main thread is home again, after a sandbox that kept to its limits.
func (s *series) leave(g *guest, killAll func() (none bool)) bool {
	g.watch.stop()
	for began := time.Now(); ; {
		// Look in this order: a request that is under way may still start a process.
		idle := g.requests.Load() == 0
		if killAll() && idle {
			break
		}
		if time.Since(began) > clearTimeout {
			return false
		}
		// A timer would be late by ownSlack.
		runtime.Gosched()
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 200_000}, nil)
		s.children.collect()
	}
	g.release()
	return !g.dirty.Load() && g.watch.brokenLimit() == "" && ownLimits() == s.limits && unix.Setns(s.home, unix.CLONE_NEWNS) == nil
}

// restartPIDs has the next sandbox number its processes as the first one did.
func restartPIDs() error {
	fd, err := unix.Open("/proc/sys/kernel/ns_last_pid", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFDs(fd)
	_, err = unix.Write(fd, []byte("1"))
	return err
}

// serveOnMainThread calls serve, and meanwhile does on this thread what must be done inside the sandbox.
func (g *guest) serveOnMainThread(serve func() error) {
	go func() {
		defer close(g.ended)
		if serve() != nil {
			g.dirty.Store(true)
		}
	}()
	for {
		select {
		case call := <-g.mainThread:
			call()
		case <-g.ended:
			return
		}
	}
}

// inside calls do on a thread that is in the sandbox's namespaces.
func (g *guest) inside(do func() error) error {
	if g.mainThread == nil {
		return do()
	}
	result := make(chan error, 1)
	select {
	case g.mainThread <- func() { result <- do() }:
		return <-result
	case <-g.ended:
		return errors.New("the sandbox has ended")
	}
}

// release closes all that the guest holds of a sandbox whose requests have ended.
func (g *guest) release() {
	for _, cell := range g.cells {
		_ = cell.Close()
	}
	g.model.reset(false)
	for _, listener := range g.listeners {
		_ = listener.Close()
	}
	if !g.layersAreKept {
		closeLayers(g.layers)
	}
}
