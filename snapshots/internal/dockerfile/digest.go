package dockerfile

import (
	"crypto/sha256"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

const (
	// minRemembered is the size of the smallest file that is known by its version. Smaller ones are read each time.
	minRemembered = 1 << 20
	// settleTime is how long ago a file must have changed for its next change to show in its time, on any file system.
	settleTime = 2 * time.Second
)

// digests remembers those of large copies by the versions of their files, so that a file which many tasks share is read once.
var digests sync.Map

// digestMatches identifies the files that a Copy takes from the host, and lists their modes.
func digestMatches(matches []match) (content, modes []byte, err error) {
	each := func(w io.Writer, describe func(*rootfs.File) error) error {
		for _, m := range matches {
			err := m.file.Walk(m.name, func(name string, f *rootfs.File) error {
				// Of the mode, only what a checkout keeps: the rest follows each machine's umask.
				_, _ = fmt.Fprintf(w, "%q %c %o %q %d\n", name, f.Type, f.Mode&0o100, f.Target, f.Size)
				return describe(f)
			})
			if err != nil {
				return err
			}
		}
		return nil
	}
	versions, isLarge, isSettled := sha256.New(), false, true
	err = each(versions, func(f *rootfs.File) error {
		if modes = fmt.Appendf(modes, "%o ", f.Mode); f.Size < minRemembered {
			return f.CopyTo(versions)
		}
		isLarge, isSettled = true, isSettled && time.Since(f.Changed) > settleTime
		_, _ = fmt.Fprintln(versions, f.Inode, f.Changed.UnixNano(), f.ModTime.UnixNano())
		return nil
	})
	key := versions.Sum(nil)
	if err != nil || !isLarge {
		return key, modes, err
	}
	if known, ok := digests.Load(string(key)); ok {
		return known.([]byte), modes, nil
	}
	h := sha256.New()
	if err = each(h, func(f *rootfs.File) error { return f.CopyTo(h) }); err == nil && isSettled {
		digests.Store(string(key), h.Sum(nil))
	}
	return h.Sum(nil), modes, err
}
