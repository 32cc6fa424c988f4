package runner

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// loginTimeout limits the image's start-up files. The shell gets what they have set up by then.
const loginTimeout = 15 * time.Second

// Shell runs a script as one step of the cell's shell, with no input. env counts at the first call only.
//
// The shell begins with what the image's start-up files give a terminal, which is outside the first
// step's time. It keeps its folder, variables, functions, aliases and background jobs from one step to
// the next, but not `set -e` or `set -u`, nor a trap on EXIT, ERR, DEBUG or RETURN. The time limit, or
// the end of the context, ends the step and kills what it started, but not the jobs of earlier steps.
// If a step ends the shell, the next one starts in the same state, though those jobs are not its children.
func (c *Cell) Shell(ctx context.Context, script string, env []string, timeout time.Duration) (Result, error) {
	if err := c.shellTurn.Acquire(ctx, 1); err != nil {
		return Result{}, err
	}
	defer c.shellTurn.Release(1)
	command := &wire.Command{MaxOutput: defaultMaxOutput}
	if !c.shellBegun.Load() {
		command = c.resolve(Command{Env: env})
	}
	if !c.hasShell.Load() {
		if err := c.beginShell(ctx, *command); err != nil {
			return Result{}, err
		}
		command.Random = rand.Uint32()
	}
	command.Script = script
	return c.sandbox.run(ctx, timeout, wire.Request{Cell: c.name, Shell: command})
}

// beginShell gives the shell its first state: a checkpoint's, or what the start-up files set.
func (c *Cell) beginShell(ctx context.Context, begin wire.Command) error {
	begin.Argv = []string{wire.ShellLogin}
	if state := c.sandbox.shellState; c.name == policyCell && state != "" {
		begin.Argv, begin.Stdin = []string{wire.ShellRestore}, []byte(state)
	}
	c.hasShell.Store(true)
	_, err := c.sandbox.run(ctx, loginTimeout, wire.Request{Cell: c.name, Shell: &begin})
	c.shellBegun.Store(err == nil)
	return err
}

// EndShell ends the cell's shell, and leaves its jobs running. The next step starts a new one, which has
// nothing of its state.
func (c *Cell) EndShell(ctx context.Context) error {
	if err := c.shellTurn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.shellTurn.Release(1)
	c.hasShell.Store(false)
	c.shellBegun.Store(false)
	if c.name == policyCell {
		c.sandbox.shellState = ""
	}
	_, err := c.sandbox.exchange(ctx, exchange{request: wire.Request{Cell: c.name, Shell: &wire.Command{Argv: []string{wire.ShellEnd}}}})
	return err
}

// SetUser sets the user of the cell's later commands, and of its next new shell. Empty means the image's.
func (c *Cell) SetUser(user string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.user = cmp.Or(user, c.sandbox.from.imageUser())
}

// shellScript returns the script that gives a new shell the state of the policy's, or "" if there has been none.
func (s *Sandbox) shellScript(ctx context.Context) (string, error) {
	cell := s.opened(policyCell)
	if cell == nil || !cell.hasShell.Load() {
		return s.shellState, nil
	}
	a, err := s.exchange(ctx, exchange{request: wire.Request{Cell: policyCell, Shell: &wire.Command{Argv: []string{wire.ShellDescribe}}}})
	return string(a.Stdout.Head), err
}
