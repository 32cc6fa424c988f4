package runner

import (
	"context"

	"github.com/reprise/reprise/runner/internal/wire"
)

// Rehearser is a Restorer whose clones pay for each page of memory that they touch. What each of them would
// do first is therefore done before an environment's start is frozen.
type Rehearser interface {
	Restorer
	Rehearses()
}

// isRehearsed reports whether the snapshot's sandboxes are clones of a guest that has been through rehearse.
func (s *Snapshot) isRehearsed() bool {
	_, rehearses := s.runner.backend.(Rehearser)
	return rehearses && s.stored != nil && s.KeepsMemory()
}

// sendsCompact reports whether a request is to have the compact form. It is for those that lead up to a clone's first output.
func (s *Sandbox) sendsCompact(request wire.Request) bool {
	return s.compact.Load() && (request.Hello != nil || request.Open != nil || request.Shell != nil)
}

// rehearse takes a sandbox that is about to be frozen through a new session, and has the policy's shell
// started ahead. That shell gets only what the image says, since tasks that differ in more share the snapshot.
func (s *Sandbox) rehearse(ctx context.Context) error {
	if _, wanted := s.from.runner.backend.(Rehearser); !wanted {
		return nil
	}
	calm := exchange{request: wire.Request{Hello: &wire.Hello{Version: wire.Version, Calm: true}}}
	if _, err := s.exchange(ctx, calm); err != nil {
		return err
	}
	s.disconnect()
	s.compact.Store(true)
	if err := s.connect(ctx); err != nil || !s.from.env.Interactive {
		return err
	}
	image := s.from.spec.Image
	ahead := &wire.Command{Argv: []string{wire.ShellAhead}, Env: image.Env, User: image.User, Dir: s.from.env.Workdir}
	if _, err := s.exchange(ctx, exchange{request: wire.Request{Cell: policyCell, Shell: ahead}}); err != nil {
		return err
	}
	_, err := s.exchange(ctx, calm)
	return err
}
