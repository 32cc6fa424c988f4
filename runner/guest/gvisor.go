package guest

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// gvisorSeries is a series on gVisor's kernel, whose link is standard input and output. A session ends at each
// checkpoint, so a sandbox lasts through any number of them, until a wire.Clear.
//
// Its sandboxes have one network namespace, since a restore would move their sockets out of any other.
// The warm interpreters are inside the guest's process namespace, since gVisor lets no process join one.
type gvisorSeries struct {
	series
	in  *bufio.Reader
	out io.Writer
	// own lists the processes that outlive each sandbox, and holders those of them that isolateForks made.
	own, holders pidSet
	// baseline is what the kernel held when the last session began that did not follow a Clear. It is nil
	// if the next session is such a one, and may be the first after a restore.
	baseline *kernelState
}

// gvisorSandbox is what the guest of a gvisorSeries has beyond any other.
type gvisorSandbox struct {
	holders pidSet
	// forksRoot is the mount namespace for candidates, or -1 without a warm interpreter.
	forksRoot int
	// proof is the entropy of the present session's Hello, and finished says that a Clear has come.
	proof    atomic.Pointer[[]byte]
	finished atomic.Bool
}

func runGVisorSeries(boot wire.Boot) error {
	s := &gvisorSeries{series: series{boot: boot}, in: bufio.NewReader(pollable(0)), out: os.Stdout}
	if err := s.start(); err != nil {
		return err
	}
	for {
		g, err := s.enter()
		if err != nil {
			return err
		}
		g.serveOnMainThread(func() error { return s.serveSessions(g) })
		proof := g.gvisor.proof.Load()
		if !g.gvisor.finished.Load() || proof == nil {
			return nil
		}
		if err := s.clear(g); err != nil {
			return err
		}
		if wire.SendChunks(s.out, func(w io.Writer) error { return wire.Send(w, wire.Cleared{Proof: *proof}) }) != nil {
			return nil
		}
	}
}

func (s *gvisorSeries) start() (err error) {
	if err := shrinkRoot(&s.boot); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(candidatesProc, 0o755), makeReadOnly(mount, "/"), s.settle()); err != nil {
		return err
	}
	if s.boot.Warm == "" {
		s.own = listPIDs()
		return nil
	}
	if s.warm, err = s.startInterpreter(""); err != nil {
		return err
	}
	// Candidates have an interpreter to themselves, so that they cannot see the tests.
	if s.candidates, err = s.startInterpreter(candidatesProc); err != nil {
		return err
	}
	s.own = listPIDs()
	s.holders = maps.Clone(s.own)
	maps.DeleteFunc(s.holders, func(pid int, _ bool) bool { return readStat(pid).parent <= 1 })
	return nil
}

// startInterpreter returns when the interpreter is the guest's own child.
func (s *gvisorSeries) startInterpreter(proc string) (*interpreter, error) {
	warm, parentExited, err := startInterpreter(warmConfig{Boot: s.boot, Proc: proc}, &s.children)
	if err == nil && <-parentExited != 0 {
		err = errors.New("the warm interpreter's forks could not be given a process namespace")
	}
	return warm, err
}

func (s *gvisorSeries) enter() (*guest, error) {
	g, err := s.makeSandbox("")
	if err != nil {
		return nil, err
	}
	for pid := range s.own {
		g.watch.spare(pid)
	}
	g.gvisor = &gvisorSandbox{holders: s.holders, forksRoot: -1}
	if s.warm != nil {
		g.gvisor.forksRoot, err = makeForksRoot()
	}
	return g, err
}

// serveSessions returns after a Clear, or when the host is gone for good.
func (s *gvisorSeries) serveSessions(g *guest) error {
	for {
		if _, err := s.in.Peek(1); err != nil {
			return nil
		}
		if g.gvisor.proof.Store(nil); s.baseline == nil {
			if err := s.skipNamespaceIDs(); err != nil {
				return err
			}
			s.baseline = readKernelState(s.holders)
		}
		if err := g.serve(wire.Pipe(s.in, s.out)); err != nil || g.gvisor.finished.Load() {
			return err
		}
		// A baseline from now on may hold what the task has done.
		s.baseline = nil
		if g.watch.hasWatched() {
			g.dirty.Store(true)
		}
	}
}

// cellEnv gives a verifier on gVisor a second processor. With only one, Go's monitor thread would hand it over each
// time that the tracer waits, and then poll for a millisecond, which there costs more than the tracing does.
func cellEnv(boot wire.Boot, cell wire.Cell) []string {
	if boot.Kernel == wire.KernelGVisor && cell.Verifier {
		return []string{"GOMAXPROCS=2"}
	}
	return selfEnv
}

// skipNamespaceIDs uses up the numbers of the process namespaces that outlive each sandbox. A restored gVisor
// counts from the start again, and a verifier would take a cell with the guest's number for part of its own.
func (s *gvisorSeries) skipNamespaceIDs() error {
	var p plan
	for range 2 + len(s.holders) {
		p.add("making a process namespace", unix.SYS_UNSHARE, unix.CLONE_NEWPID)
	}
	pid, outcome, err := p.fork(0)
	if err != nil {
		return err
	}
	err = outcome()
	for unix.Kill(pid, 0) == nil {
		_, _, _ = unix.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		s.children.collect()
	}
	return err
}

// finish carries out a Clear.
func (g *guest) finish() {
	g.gvisor.finished.Store(true)
	_ = g.session.Load().Close() // The series goes on when the host has closed its side too.
}

// clear ends a sandbox, and fails unless the guest and its kernel are now as they were before it.
func (s *gvisorSeries) clear(g *guest) error {
	closeFDs(g.gvisor.forksRoot)
	if !s.leave(g, s.killAll) || s.hasInput() {
		return errors.New("the sandbox did not end cleanly")
	}
	return s.baseline.compare(readKernelState(s.holders))
}

// killAll goes by the kernel's count of threads, since a list of processes can miss one that keeps forking.
func (s *gvisorSeries) killAll() (none bool) {
	if countOtherThreads() <= s.baseline.threads {
		return true
	}
	for pid := range listPIDs() {
		if !s.own[pid] {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return false
}

// hasInput reports whether the link holds anything. The host sends nothing between a Clear and its answer.
func (s *gvisorSeries) hasInput() bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: 0, Events: unix.POLLIN}}, 0)
	return ready != 0 || err != nil || s.in.Buffered() > 0
}
