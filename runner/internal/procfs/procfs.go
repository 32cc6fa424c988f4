// Package procfs reads the kernel's small files, which a busy host does thousands of times a second.
// The parsers of prometheus/procfs cost several times as much, and would slow the guest's start.
package procfs

import (
	"io"
	"iter"
	"strconv"

	"golang.org/x/sys/unix"
)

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

// firstProcess is the offset in /proc before which the kernel lists its own entries, and no process.
const firstProcess = 256

// PIDs walks the processes of a /proc. It is on the path of every Python request, so it avoids os.ReadDir.
//
// gVisor lists a process that ends during the walk as 0. That is left out: a signal to it would go to the
// sender's own process group.
func PIDs(proc string) iter.Seq[int] { return numbered(proc, firstProcess) }

// ThreadIDs walks the threads of the process whose folder in /proc is given.
func ThreadIDs(process string) iter.Seq[int] { return numbered(process+"/task", 0) }

// numbered walks the entries of a folder, from an offset on, whose names are positive numbers.
func numbered(folder string, offset int64) iter.Seq[int] {
	return func(yield func(int) bool) {
		dir, err := unix.Open(folder, unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return
		}
		defer func() { _ = unix.Close(dir) }()
		if offset > 0 {
			_, _ = unix.Seek(dir, offset, io.SeekStart) // If it fails, there is only more to read.
		}
		var entries [4096]byte
		for {
			n, err := unix.Getdents(dir, entries[:])
			if err == unix.EINTR {
				continue
			} else if n <= 0 {
				return
			}
			_, _, names := unix.ParseDirent(entries[:n], -1, nil)
			for _, name := range names {
				if name[0] < '1' || name[0] > '9' {
					continue
				}
				if pid, err := strconv.Atoi(name); err == nil && !yield(pid) {
					return
				}
			}
		}
	}
}
