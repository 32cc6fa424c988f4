package runner

import (
	"cmp"
	"context"
	"path"
	"slices"

	"github.com/reprise/reprise/runner/internal/wire"
)

// Trace says how far Verify relaxes its rules, and Finding is something that one of them held back.
type (
	Trace   = wire.Trace
	Finding = wire.Finding
	Rule    = wire.Rule
)

// The rules that a Finding can be about.
const (
	OwnPrograms = wire.OwnPrograms
	HiddenTests = wire.HiddenTests
	OwnFiles    = wire.OwnFiles
	Traced      = wire.Traced
	Integrity   = wire.Integrity
)

// Verify is Exec for the Verifier cell, with an empty RewardDir. The command gets the image's own programs and hooks, and the
// programs that it starts from the policy's files are kept from TestsDir and RewardDir. Whatever it
// leaves running is killed. The Result's Findings say where that made a difference, and its Guarded
// lists the entries of Trusts that would let all of the policy's files through. Imported says that
// Python tests have loaded the policy's code into their own process.
func (c *Cell) Verify(ctx context.Context, command Command, trace Trace) (Result, error) {
	env := c.sandbox.from.env
	for _, name := range env.Locked {
		trace.Locked = append(trace.Locked, path.Clean(name))
	}
	trace.Services = c.sandbox.from.HasServices()
	for _, container := range c.sandbox.from.containers {
		if container.isMain() {
			trace.Hosts = container.hostLines()
		}
	}
	resolved := c.resolve(command)
	resolved.Trace, resolved.Trace.Clear = trace, RewardDir
	return c.sandbox.run(ctx, command.Timeout, wire.Request{Cell: c.name, Exec: resolved})
}

// Absolute resolves paths that may be relative to the workspace, or else to the workdir.
func (s *Snapshot) Absolute(names []string) []string {
	names = slices.Clone(names)
	for i, name := range names {
		if !path.IsAbs(name) {
			names[i] = path.Join(cmp.Or(s.env.Workspace, s.env.Workdir), name)
		}
	}
	return names
}
