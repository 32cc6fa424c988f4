package guest

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// openTerminal returns the two sides of a new pseudo-terminal, whose output cannot be split.
func openTerminal(bool) (ours, theirs stdio, err error) {
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return ours, theirs, fmt.Errorf("opening a terminal: %w", err)
	}
	unlockErr := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	number, numberErr := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	screen := pollable(fd)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), unix.O_RDWR|unix.O_NOCTTY, 0)
	return stdio{screen, screen}, stdio{device, device, device}, errors.Join(unlockErr, numberErr, err)
}

func resizeTerminal(screen *os.File, rows, columns uint16) error {
	raw, err := screen.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})
	})
	return errors.Join(closed, err)
}
