package secret

import (
	"syscall"
	"time"
)

// settleTime is the coarsest that a file system's times are. A file that changed more recently may
// change again and keep its times.
const settleTime = 2 * time.Second

// Watch tells when a file needs to be read again. It follows links, as Kubernetes rotates a file by
// swapping one. The zero value has seen nothing.
type Watch struct {
	device, inode uint64
	size          int64
	changed       syscall.Timespec
}

// Changed reports whether the file may differ from what it was at the last call.
func (w *Watch) Changed(path string) bool {
	var info syscall.Stat_t
	err := syscall.Stat(path, &info)
	last, now := *w, Watch{info.Dev, info.Ino, info.Size, info.Ctim}
	if *w = now; err != nil || time.Since(time.Unix(now.changed.Unix())) < settleTime {
		*w = Watch{}
		return true
	}
	return now != last
}
