package guest

import (
	"os"

	"golang.org/x/sys/unix"
)

// scriptPipe is the writing end of a shell's standard input. It stays out of the poller until a write has to
// wait: the shell reads a byte at a time, and gVisor would wake the poller for each.
type scriptPipe struct {
	fd int
	// file has taken fd over, unless it is nil.
	file *os.File
}

func newScriptPipe(fd int) *scriptPipe {
	_ = unix.SetNonblock(fd, true) // It fails only for a bad descriptor.
	return &scriptPipe{fd: fd}
}

// send does not wait for the shell to read, which a broken one never does.
func (s *scriptPipe) send(text string) {
	if s.file == nil {
		n, _ := unix.Write(s.fd, []byte(text))
		if n == len(text) {
			return
		}
		text, s.file = text[max(n, 0):], pollable(s.fd)
	}
	go func() { _, _ = s.file.WriteString(text) }()
}

// close ends a write that is waiting. It may be called again.
func (s *scriptPipe) close() {
	if s.file == nil {
		s.file = os.NewFile(uintptr(s.fd), "scripts")
	}
	_ = s.file.Close()
}
