package runner

import (
	"context"
	"slices"

	"github.com/reprise/reprise/runner/internal/wire"
)

// Rehearser is a Restorer whose clones pay for each page of memory that they touch. What each of them would
// do first is therefore done before an environment's start is frozen.
type Rehearser interface {
	Restorer
	Rehearses()
}

// rehearse has the policy's shell started ahead in a sandbox that is about to be frozen, and takes the guest through
// a new session. That shell gets only what the image says, since tasks that differ in more share the snapshot.
func (s *Sandbox) rehearse(ctx context.Context) error {
	if _, wanted := s.from.runner.backend.(Rehearser); !wanted {
		return nil
	}
	requests := []wire.Request{{Hello: &wire.Hello{Version: wire.Version, Calm: true}}}
	if image := s.from.spec.Image; s.from.env.Interactive {
		ahead := &wire.Command{Argv: []string{wire.ShellAhead}, Env: image.Env, User: image.User, Dir: s.from.env.Workdir}
		requests = slices.Insert(requests, 0, wire.Request{Cell: policyCell, Shell: ahead})
	}
	for _, request := range requests {
		if _, err := s.exchange(ctx, exchange{request: request}); err != nil {
			return err
		}
	}
	s.disconnect()
	return s.connect(ctx)
}
