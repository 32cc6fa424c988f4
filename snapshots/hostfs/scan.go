package hostfs

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// rescanShare is the inverse of the share of time that goes on scans when nothing is known to have
// changed. They find what the kernel does not report: edits from another NFS client, or in folders
// past the user's limit on watches.
const rescanShare = 200

// Scanner reads a machine's system folders. It is safe for concurrent use, and must be closed.
type Scanner struct {
	root string

	// scanning guards digests.
	scanning sync.Mutex
	digests  digests
	watcher  watcher
}

// NewScanner returns a Scanner of the system whose root folder is root. It remembers the digests of
// files in the file memo.
func NewScanner(root, memo string) *Scanner {
	return &Scanner{root: strings.TrimSuffix(root, "/"), digests: digests{file: memo}}
}

// Close stops watching for changes.
func (s *Scanner) Close() error { return s.watcher.close() }

// State is what one scan found.
type State struct {
	// Fingerprint identifies all that a sandbox may see, apart from Python's compiled files. Hosts
	// with the same files agree on it.
	Fingerprint string
	// Stamp differs between two scans of one host if a visible file was touched at all, or if Hidden differs.
	Stamp string
	// Hidden lists, sorted and as absolute paths of the image, what a sandbox must not see: the View's
	// paths, what not every user may read, special files, and other file systems.
	Hidden []string
	// Newest is the visible path that changed last.
	Newest string
	// Edited says that a visible file was written after the View's Since.
	Edited bool

	events uint64
	expiry time.Time
}

// Stale reports whether the folders may have changed since a scan. It costs one system call.
func (s *Scanner) Stale(state *State) bool {
	return s.watcher.count() != state.events || time.Now().After(state.expiry)
}

// Scan looks at every entry below the named top-level folders, and watches them from then on.
//
// A file whose modification time is a whole second came out of a package or an image layer, which
// gives it that time on every host, so the time and size identify it. Any other file, and any that
// was changed after view.Since, is identified by its content.
func (s *Scanner) Scan(ctx context.Context, folders []string, view View) (*State, error) {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	state, began := &State{events: s.watcher.count()}, time.Now()
	w := &walk{Scanner: s, view: view, sameBoot: view.Boot == boot(), total: tally{hidden: slices.Clone(view.Hidden)}}
	s.digests.load()
	w.group, w.ctx = errgroup.WithContext(ctx)
	w.group.SetLimit(min(4*runtime.GOMAXPROCS(0), 32))
	for _, name := range folders {
		w.group.Go(func() error { return w.folder("/" + name) })
	}
	if err := w.group.Wait(); err != nil {
		return nil, err
	}
	s.digests.save()
	t := &w.total
	slices.Sort(t.hidden)
	state.Fingerprint, state.Hidden, state.Newest, state.Edited = fmt.Sprintf("%016x", t.content), t.hidden, t.newest, t.edited
	state.Stamp = fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%x %x %q", t.content, t.changeTimes, t.hidden)))
	state.expiry = time.Now().Add(rescanShare * min(time.Since(began), time.Second))
	return state, nil
}

// tally sums up entries in any order.
type tally struct {
	// content is the sum of the entries' digests.
	content     [4]uint64
	changeTimes uint64
	hidden      []string
	newest      string
	newestTime  int64
	edited      bool
}

func (t *tally) add(other *tally) {
	for i, word := range other.content {
		t.content[i] += word
	}
	t.changeTimes += other.changeTimes
	t.hidden, t.edited = append(t.hidden, other.hidden...), t.edited || other.edited
	if other.newestTime > t.newestTime {
		t.newest, t.newestTime = other.newest, other.newestTime
	}
}

// walk is one scan under way.
type walk struct {
	*Scanner
	ctx      context.Context
	group    *errgroup.Group
	view     View
	sameBoot bool

	mu    sync.Mutex
	total tally
}

// folder scans a folder, which is named as in the image, and those below it.
func (w *walk) folder(dir string) error {
	if err := w.ctx.Err(); err != nil {
		return err
	}
	var found tally
	below, err := w.read(dir, &found)
	if errors.Is(err, fs.ErrPermission) {
		found.hidden = []string{dir}
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: %w", w.root+dir, err)
	}
	w.mu.Lock()
	w.total.add(&found)
	w.mu.Unlock()
	for _, name := range below {
		if !w.group.TryGo(func() error { return w.folder(name) }) {
			if err := w.folder(name); err != nil {
				return err
			}
		}
	}
	return nil
}

// read adds a folder's own entries to found, and returns the visible folders among them.
func (w *walk) read(dir string, found *tally) (below []string, err error) {
	watch := w.watcher.add(w.root + dir) // First, so that no change falls between the reading and the watching.
	fd, err := unix.Open(w.root+dir, unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	e := entry{dir: fd}
	for _, e.name = range names {
		if e.path = dir + "/" + e.name; slices.Contains(w.view.Hidden, e.path) {
			continue
		}
		err := unix.Statx(fd, e.name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS, &e.stat)
		if err == nil && !e.public() {
			err = fs.ErrPermission
		} else if err == nil && !strings.Contains(e.path, "/__pycache__") { // Python rewrites these as it pleases.
			err = w.identify(&e, found)
		}
		switch {
		case errors.Is(err, fs.ErrPermission):
			found.hidden = append(found.hidden, e.path)
			w.watcher.ignoreWrites(watch, e.name)
		case errors.Is(err, fs.ErrNotExist):
		case err != nil:
			return nil, fmt.Errorf("%s: %w", e.name, err)
		case e.kind() == unix.S_IFDIR:
			below = append(below, e.path)
		}
	}
	return below, nil
}

// entry is a name in the open folder dir.
type entry struct {
	dir        int
	name, path string
	stat       unix.Statx_t
	// record is space for identify.
	record []byte
}

func (e *entry) kind() uint16 { return e.stat.Mode & unix.S_IFMT }

// public reports whether every user may read the entry, and an overlay would show it as it is here.
func (e *entry) public() bool {
	if e.stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return false
	}
	switch e.kind() {
	case unix.S_IFDIR:
		return e.stat.Mode&0o005 == 0o005
	case unix.S_IFREG, unix.S_IFLNK:
		return e.stat.Mode&0o004 != 0
	}
	return false
}

func nanoseconds(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }

// identify adds a visible entry to found.
func (w *walk) identify(e *entry, found *tally) error {
	changed, since := nanoseconds(e.stat.Ctime), w.view.Since.UnixNano()
	record := binary.LittleEndian.AppendUint16(append(append(e.record[:0], e.path...), 0), e.stat.Mode)
	switch {
	case e.kind() == unix.S_IFDIR:
		changed-- // A file that was made in the same instant says more.
	case e.kind() == unix.S_IFLNK:
		record = slices.Grow(record, unix.PathMax)
		n, err := unix.Readlinkat(e.dir, e.name, record[len(record):cap(record)])
		if err != nil {
			return err
		}
		record = record[:len(record)+n]
	case e.stat.Mtime.Nsec == 0 && (!w.sameBoot || changed <= since):
		record = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(record, e.stat.Size), uint64(e.stat.Mtime.Sec))
	default:
		digest, err := w.digests.of(w.root+e.path, e)
		if err != nil {
			return err
		}
		record = append(record, digest[:]...)
	}
	e.record = record
	digest := sha256.Sum256(record)
	for i := range found.content {
		found.content[i] += binary.LittleEndian.Uint64(digest[8*i:])
	}
	if e.kind() != unix.S_IFDIR {
		found.changeTimes += uint64(changed)
		found.edited = found.edited || !w.view.Since.IsZero() && min(changed, nanoseconds(e.stat.Mtime)) > since
	}
	if changed > found.newestTime {
		found.newest, found.newestTime = e.path, changed
	}
	return nil
}
