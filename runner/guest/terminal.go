package guest

import (
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// terminal runs an interactive shell until it exits or the host hangs up.
func (c *cell) terminal(command *wire.Command, stream io.ReadWriter) {
	screen, device, err := openTerminal()
	if err != nil {
		reply(stream, wire.Response{}, fmt.Errorf("opening a terminal: %w", err))
		return
	}
	defer func() { _ = screen.Close() }()
	shell := "bash"
	if _, err := findProgram(shell, command.Env); err != nil {
		shell = "sh"
	}
	c.shell.mu.Lock()
	command.Argv = []string{shell, "-c", c.shell.last.script() + `TERM=$0 exec ` + shell + " -i", command.Script}
	c.shell.mu.Unlock()
	_, exited, err := c.start(command, []int{device, device, device})
	closeFDs(device)
	if reply(stream, wire.Response{}, err); err != nil {
		return
	}
	go func() {
		<-exited // Background jobs may keep the terminal open.
		_ = screen.SetReadDeadline(time.Now().Add(200 * time.Millisecond))
	}()
	go typeKeys(stream, screen)
	_ = wire.StreamChunks(stream, screen) // The host sees a failure as a cut stream.
}

func typeKeys(stream io.Reader, screen *os.File) {
	defer func() { _ = screen.Close() }()
	raw, _ := screen.SyscallConn() // It fails only for a nil file.
	for {
		var keys wire.Keys
		if wire.Receive(stream, &keys, 1<<20) != nil {
			return
		}
		if keys.Rows > 0 {
			_ = raw.Control(func(fd uintptr) {
				_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: keys.Rows, Col: keys.Columns})
			})
		}
		_, _ = screen.Write(keys.Typed) // The shell may have gone.
	}
}

// openTerminal returns the two sides of a new pseudo-terminal.
func openTerminal() (screen *os.File, device int, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, 0, err
	}
	var number uint32
	if err = unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0); err == nil {
		number, err = unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	}
	if err == nil {
		device, err = unix.Open(fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	}
	if err != nil {
		closeFDs(fd)
		return nil, 0, err
	}
	return pollable(fd), device, nil
}

func isTerminal(fd int) bool {
	_, err := unix.IoctlGetTermios(fd, unix.TCGETS)
	return err == nil
}
