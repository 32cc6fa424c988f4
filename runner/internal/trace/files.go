package trace

import (
	"bytes"
	"crypto/sha256"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

const (
	// maxCached bounds the statuses of the image's files that are remembered.
	maxCached = 50_000
	// maxText is the size of the largest script or settings file that is read.
	maxText = 1 << 20
	// changeSlack is how long after its author's end a file's time of change may lie.
	changeSlack = 20 * time.Millisecond
)

// status is the result of lstat. Its methods take nil for a file that does not exist.
type status unix.Stat_t

func lstat(name string) *status {
	var stat unix.Stat_t
	if unix.Lstat(name, &stat) != nil {
		return nil
	}
	return (*status)(&stat)
}

func (s *status) is(kind uint32) bool { return s != nil && s.Mode&unix.S_IFMT == kind }
func (s *status) isDir() bool         { return s.is(unix.S_IFDIR) }
func (s *status) isLink() bool        { return s.is(unix.S_IFLNK) }
func (s *status) isRegular() bool     { return s.is(unix.S_IFREG) }
func (s *status) isProgram() bool     { return s.isLink() || s.isRegular() && s.Mode&0o111 != 0 }
func (s *status) inode() inode        { return inode{s.Dev, s.Ino} }

type inode struct{ device, number uint64 }

// author is who last wrote a file while the command ran.
type author struct {
	*process
	// policy says that the content is the policy's, and derived that the verifier made it from the
	// policy's code, as a compiler does. replaced says that the file had been the verifier's.
	policy, derived, replaced bool
}

// files knows whose each file is. One that no traced process has written is the image's if it equals
// the image's, and otherwise the policy's.
type files struct {
	authors Authors
	given   givenFiles
	watched
	// removed has the paths of the image that the verifier has deleted or moved away.
	removed map[string]bool
	images  map[string]*status
	// compared remembers, by path, whether a version of a file has the image's content.
	compared map[string]comparison
}

type comparison struct {
	version version
	same    bool
}

// Authors is what a cell's commands have written. The zero value is ready for its first Tracer.
type Authors map[inode]author

func newFiles(earlier *Authors) files {
	if *earlier == nil {
		*earlier = Authors{}
	}
	return files{
		authors: *earlier, watched: watched{map[string]version{}, map[string][]byte{}},
		removed: map[string]bool{}, images: map[string]*status{}, compared: map[string]comparison{},
	}
}

// within reports whether a clean path is one of the folders, or below one.
func within(name string, folders ...string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool {
		rest, found := strings.CutPrefix(name, folder)
		return found && (rest == "" || rest[0] == '/' || folder == "/")
	})
}

// image returns the status of a path in the image, where no link is followed on the way to it.
func (f *files) image(name string) *status {
	if f.removed[name] || name != "/" && !f.image(path.Dir(name)).isDir() {
		return nil
	}
	stat, cached := f.images[name]
	if !cached {
		if len(f.images) >= maxCached {
			clear(f.images)
		}
		stat = lstat(wire.ImageDir + name)
		f.images[name] = stat
	}
	return stat
}

// isPolicys reports whether the policy has made, changed or deleted the file whose status is live.
func (f *files) isPolicys(name string, live *status) bool {
	if f.isDisplaced(name, live) {
		return true
	}
	if by, written := f.authorOf(live); written {
		return by.policy || by.outlived(live)
	}
	if f.given.isUnchanged(name, live) || within(name, "/proc", "/sys", wire.TestsDir, wire.RewardDir, wire.PrivateDir) ||
		within(name, "/dev") && !strings.HasPrefix(name, "/dev/shm/") && !strings.HasPrefix(name, "/dev/mqueue/") {
		return false
	}
	switch image := f.image(name); {
	case live == nil || image == nil:
		return live != image
	case live.isDir() || image.isDir():
		return live.isDir() != image.isDir()
	case live.Mode != image.Mode || live.Size != image.Size:
		return true
	case live.Ctim == image.Ctim && live.Mtim == image.Mtim: // No task can set the time of a change.
		return false
	}
	known := f.compared[name]
	if known.version != live.version() {
		known = comparison{live.version(), bytes.Equal(checksum(name), checksum(wire.ImageDir+name))}
		f.compared[name] = known
	}
	return !known.same
}

// isRewritten reports whether a file that equals the image's has been written again, and so could be at any moment.
func (f *files) isRewritten(name string, live *status) bool {
	if _, written := f.authorOf(live); written || !live.isRegular() {
		return false
	}
	// The host changes the time of an image's file too, whenever it links that file into another image.
	for image := f.image(name); image != nil && image.Ctim != live.Ctim; {
		imageNow, liveNow := lstat(wire.ImageDir+name), lstat(name)
		if imageNow == nil || liveNow == nil || liveNow.inode() != live.inode() || imageNow.Ctim == image.Ctim && liveNow.Ctim != image.Ctim {
			return true
		}
		f.images[name], image, live = imageNow, imageNow, liveNow
	}
	return false
}

func (f *files) authorOf(live *status) (by author, written bool) {
	if live != nil {
		by, written = f.authors[live.inode()]
	}
	return by, written
}

// outlived reports whether a file changed after its author had ended. No traced process did that,
// so it was one that the policy left running.
func (a author) outlived(live *status) bool {
	return live.isRegular() && !a.endedAt.IsZero() && time.Unix(live.Ctim.Unix()).After(a.endedAt.Add(changeSlack))
}

// checksum covers a link's target, or a regular file's content.
func checksum(name string) []byte {
	if target, err := os.Readlink(name); err == nil {
		return []byte(target)
	}
	hash := sha256.New()
	copyFrom(hash, name, 1<<62)
	return hash.Sum(nil)
}

// readText returns the start of a regular file, or "" for anything else.
func readText(name string, limit int64) string {
	var text strings.Builder
	copyFrom(&text, name, limit)
	return text.String()
}

// copyFrom never blocks, although the policy may put a pipe in a file's place at any moment.
func copyFrom(w io.Writer, name string, limit int64) {
	fd, err := unix.Open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer func() { _ = unix.Close(fd) }()
	buffer := make([]byte, min(limit, 32<<10))
	for offset := int64(0); offset < limit; {
		n, _ := unix.Pread(fd, buffer, offset) // A pipe cannot be read at an offset.
		if n <= 0 {
			return
		}
		_, _ = w.Write(buffer[:n])
		offset += int64(n)
	}
}

// entries returns the names in a folder.
func entries(dir string) []string {
	file, err := os.OpenFile(dir, unix.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	names, _ := file.Readdirnames(-1)
	return names
}

// replaceFile makes a path of the shared disk a copy of source, or removes it if source is empty. A
// folder is made empty. The result counts as the work of by.
func (f *files) replaceFile(name, source string, by *process) {
	stat := lstat(source)
	if stat == nil || stat.isDir() || lstat(name).isDir() {
		_ = os.RemoveAll(name) // Here and below, a failure leaves the policy's file, which stays held back.
	}
	draft := name + ".reprise"
	_ = os.RemoveAll(draft)
	switch {
	case stat == nil:
		return
	case stat.isDir():
		_ = os.Mkdir(draft, 0o755)
	case stat.isLink():
		_ = os.Symlink(string(checksum(source)), draft)
	default:
		file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, os.FileMode(stat.Mode&0o777))
		if err != nil {
			return
		}
		copyFrom(file, source, stat.Size+1)
		_ = file.Close()
	}
	if made := lstat(draft); made != nil {
		delete(f.authors, made.inode()) // A deleted file may have had its number.
	}
	if delete(f.used, name); os.Rename(draft, name) == nil && by != nil {
		f.credit(name, author{process: by})
	}
}

// credit notes who wrote the file that is now at a path.
func (f *files) credit(name string, by author) {
	if live := lstat(name); live != nil {
		f.authors[live.inode()] = by
	}
}
