// Package procfs reads the kernel's small files, which a busy host does thousands of times a second.
// The parsers of prometheus/procfs cost several times as much, and would slow the guest's start.
package procfs

import "golang.org/x/sys/unix"

// Read returns as much of a file as one read gives, or nothing. It takes three system calls where
// os.ReadFile takes nine.
func Read(path string, buffer []byte) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	n, _ := unix.Read(fd, buffer)
	_ = unix.Close(fd)
	return buffer[:max(n, 0)]
}
