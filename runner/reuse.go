package runner

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// maxSandboxes is how many sandboxes one machine serves.
	maxSandboxes = 500
	// clearTimeout is how long a guest may take to clear a sandbox away before its machine is stopped instead.
	clearTimeout = 2 * time.Second
)

// reuse is what a Sandbox needs to hand its machine on to another.
type reuse struct {
	once sync.Once

	mu sync.Mutex
	// key is zero if the machine is not to be used again. served counts its sandboxes, this one included.
	key    machineKey
	served int
	// entropy is that of the last Hello.
	entropy []byte
	// stopped says that the machine was stopped, and handedOn that it is no longer this sandbox's.
	stopped, handedOn bool
}

// greeted notes a new session. A machine that was frozen, and so needs a second one, is not used again.
func (r *reuse) greeted(hello wire.Hello) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.key, r.entropy = machineKey{}, hello.Entropy
}

// forgo keeps the machine from being used again.
func (r *reuse) forgo() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.key = machineKey{}
}

// canStartBare reports whether the environment's start is only its image and the warm interpreters. It is then
// frozen before any cell is opened, which is the state that the guest of a Reuser returns to after each sandbox.
func (s *Snapshot) canStartBare() bool {
	_, reuses := s.runner.backend.(Reuser)
	usesNetwork := s.spec.Agent != nil // Its machine would be replaced after each sandbox.
	return reuses && !usesNetwork && s.KeepsMemory() && !s.HasServices() && !s.hasHealthcheck() && s.env.Ready == nil && s.env.Compose == nil
}

// RestoreIn is Restore for one of a group of sandboxes that may share a kernel, one after another, such as those of
// one run. On a Reuser, and from a start without services, the sandbox then gets a machine that was restored from
// this snapshot for an earlier one of the group, if one is idle. With the group "" it shares nothing.
func (s *Snapshot) RestoreIn(ctx context.Context, group string) (*Sandbox, error) {
	if group == "" || !s.bare || !s.files.Intact() {
		return s.Restore(ctx)
	}
	key := machineKey{group, s.key, s.ID, s.files}
	var sandbox *Sandbox
	var err error
	machine, served := s.runner.idle.take(key)
	if machine != nil {
		machine.(Reusable).Resume()
		if sandbox, err = s.attach(ctx, machine); err == nil {
			sandbox, err = sandbox.then(ctx, starting(nil))
		}
		if err != nil { // It held nothing of this episode's.
			slog.Debug("an idle machine did not start a sandbox", "error", err)
		}
	}
	if sandbox == nil {
		if sandbox, err = s.thaw(ctx, reusing{s.runner.backend.(Reuser)}, nil); err != nil {
			return nil, err
		}
		served = 0
	}
	sandbox.reuse.key, sandbox.reuse.served = key, served+1
	return sandbox, nil
}

// reusing is a Restorer of machines that are Reusable.
type reusing struct{ Reuser }

func (r reusing) Restore(ctx context.Context, spec Spec, dir string) (Machine, error) {
	return r.RestoreReusable(ctx, spec, dir)
}

// stop ends the machine, unless it has been handed on.
func (s *Sandbox) stop() (Ending, error) {
	s.reuse.mu.Lock()
	handedOn := s.reuse.handedOn
	s.reuse.stopped = true
	s.reuse.mu.Unlock()
	if handedOn {
		return Ending{}, nil
	}
	return s.machine.Stop()
}

// handOn makes the machine an idle one, if no call is under way and nothing is left of the sandbox.
func (s *Sandbox) handOn() {
	if !s.calls.TryAcquire(allCalls) {
		return
	}
	defer s.calls.Release(allCalls)
	r := &s.reuse
	r.mu.Lock()
	wanted := r.key != machineKey{} && r.served < maxSandboxes && !r.stopped
	r.mu.Unlock()
	if !wanted {
		return
	}
	if cleared := s.clear(); !cleared || !s.machine.(Reusable).Rest() {
		ending, _ := s.stop() // Close reports a failure to clean up.
		slog.Debug("a machine is replaced", "cleared", cleared, "console", ending.Console)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.handedOn = !r.stopped && s.from.runner.idle.put(r.key, s.machine, r.served)
}

// clear has the guest remove the sandbox, and reports whether it did.
func (s *Sandbox) clear() bool {
	abandon := func() { _, _ = s.stop() }
	watch := startStopwatch(s.machine, clearTimeout, abandon, abandon)
	defer watch.stop()
	stream, err := s.stream()
	if err != nil || wire.Send(stream, wire.Request{Clear: &wire.Clear{}}) != nil {
		return false
	}
	<-s.currentSession().CloseChan()
	s.disconnect()
	link, err := s.machine.Connect(context.Background())
	var cleared wire.Cleared
	if err != nil || wire.Receive(link, &cleared, 1<<10) != nil {
		return false
	}
	_, err = link.Read(make([]byte, 1))
	return err == io.EOF && bytes.Equal(cleared.Proof, s.reuse.entropy)
}
