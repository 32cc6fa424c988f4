package runner

import (
	"context"
	"io"
	"time"

	"github.com/reprise/reprise/runner/internal/wire"
)

// Terminal is a person's screen and keyboard.
type Terminal struct {
	// Kind is the value of TERM.
	Kind string
	// Keyboard is read until it fails, which may be after the shell has ended.
	Keyboard io.Reader
	Screen   io.Writer
	// Sizes gives the rows and columns, at first and whenever they change.
	Sizes <-chan [2]uint16
}

// Interact runs an interactive shell on a terminal, in the folder and with the exported variables
// of the cell's own shell, until it exits. env is as for Shell.
func (c *Cell) Interact(ctx context.Context, env []string, terminal Terminal) error {
	if _, err := c.Shell(ctx, "", env, time.Minute); err != nil {
		return err
	}
	typed, done := make(chan []byte), make(chan struct{})
	defer close(done)
	go func() {
		for {
			keys := make([]byte, 4096)
			n, err := terminal.Keyboard.Read(keys)
			select {
			case typed <- keys[:n]:
			case <-done:
				return
			}
			if err != nil {
				return
			}
		}
	}()
	send := func(stream io.Writer) {
		for {
			var keys wire.Keys
			select {
			case keys.Typed = <-typed:
			case size := <-terminal.Sizes:
				keys.Rows, keys.Columns = size[0], size[1]
			case <-done:
				return
			}
			_ = wire.Send(stream, keys) // A failure shows on the side that reads.
		}
	}
	command := c.resolve(Command{Env: env})
	command.Script = terminal.Kind
	_, err := c.sandbox.exchange(ctx, exchange{
		request: wire.Request{Cell: c.name, Terminal: command}, limit: 365 * 24 * time.Hour, download: terminal.Screen, meanwhile: send,
	})
	return err
}
