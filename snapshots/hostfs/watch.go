package hostfs

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"
)

const watchedEvents = unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE |
	unix.IN_ONLYDIR | unix.IN_DONT_FOLLOW | unix.IN_EXCL_UNLINK

// watcher counts the changes that inotify reports in some folders. Its zero value watches none.
// A folder that cannot be watched is left to the periodic scans.
type watcher struct {
	// mu is held for reading while fd is in use by add.
	mu     sync.RWMutex
	opened sync.Once
	// fd is negative if there is none.
	fd     int
	events uint64
	// hidden holds the files whose writes no sandbox can see.
	hidden map[watched]bool
}

// watched is a name in the folder that has a watch of this number.
type watched struct {
	watch int32
	name  string
}

func (w *watcher) open() {
	w.opened.Do(func() {
		w.hidden = map[watched]bool{}
		w.fd, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	})
}

// add watches a folder, and returns the number of its watch.
func (w *watcher) add(dir string) int32 {
	w.open()
	w.mu.RLock()
	defer w.mu.RUnlock()
	watch, _ := unix.InotifyAddWatch(w.fd, dir, watchedEvents)
	return int32(watch)
}

// ignoreWrites keeps a private log from causing a scan at each of its lines. It holds until the
// file is replaced, or its mode is changed.
func (w *watcher) ignoreWrites(watch int32, name string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.hidden[watched{watch, name}] = true
}

// count returns the number of changes so far.
func (w *watcher) count() uint64 {
	w.open()
	w.mu.Lock()
	defer w.mu.Unlock()
	var buffer [4096]byte
	for {
		n, _ := unix.Read(w.fd, buffer[:])
		if n <= 0 {
			return w.events
		}
		for rest := buffer[:n]; len(rest) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) } // wd, mask, cookie, len
			end := unix.SizeofInotifyEvent + field(3)
			file := watched{int32(field(0)), unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])}
			if field(1) != unix.IN_MODIFY || !w.hidden[file] {
				delete(w.hidden, file)
				w.events++
			}
			rest = rest[end:]
		}
	}
}

func (w *watcher) close() (err error) {
	w.opened.Do(func() { w.fd, w.hidden = -1, map[watched]bool{} })
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.fd >= 0 {
		err, w.fd = unix.Close(w.fd), -1
	}
	return err
}
