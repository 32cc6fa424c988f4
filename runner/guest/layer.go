package guest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"hash/maphash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// walkLayers visits all that the sandbox has written to its overlays.
func walkLayers(layers []layer, visit func(layer, entry) error) (err error) {
	for _, l := range layers {
		err = errors.Join(err, walk(l.upper, ".", func(e entry) error {
			if e.path == "." {
				return nil
			}
			return visit(l, e)
		}))
	}
	return err
}

// isWhiteout reports whether an entry of an upper folder stands for a deletion.
func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}

// isOpaque reports whether an entry of the upper folder is a folder that replaces the image's.
func (l layer) isOpaque(e entry, kernel string) bool {
	if !e.IsDir() || !l.inImage(e.path) {
		return false
	}
	dir, err := e.dir.OpenFile(e.Name(), syscall.O_DIRECTORY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = dir.Close() }()
	attribute := "trusted.overlay.opaque"
	if kernel == wire.KernelHost {
		attribute = "user.overlay.opaque"
	}
	var value [1]byte
	n, _ := unix.Fgetxattr(int(dir.Fd()), attribute, value[:])
	return n == 1 && value[0] == 'y'
}

// inImage reports whether the image has an entry of that name.
func (l layer) inImage(name string) bool {
	for _, lower := range l.lowers {
		if info, err := lower.Lstat(name); err == nil {
			return !isWhiteout(info)
		}
	}
	return false
}

// sameAsImage reports whether a file was copied to the upper folder without being changed, as
// happens when it is only opened for writing, or its folder is lifted.
func (l layer) sameAsImage(e entry) bool {
	for _, lower := range l.lowers {
		if was, err := lower.Lstat(e.path); err == nil {
			return !e.IsDir() && was.Mode() == e.Mode() && was.Size() == e.Size() && was.ModTime().Equal(e.ModTime()) &&
				entryChecksum(lower, e.path, was) == entryChecksum(e.dir, e.Name(), e) &&
				was.Sys().(*syscall.Stat_t).Uid == e.Sys().(*syscall.Stat_t).Uid &&
				maps.Equal(entryXattrs(lower, e.path, was), entryXattrs(e.dir, e.Name(), e))
		}
	}
	return false
}

var checksumSeed = sync.OnceValue(maphash.MakeSeed)

// checksum covers a file's type, and its content or the target of its link.
func checksum(mode fs.FileMode, link string, content io.Reader) uint64 {
	var hash maphash.Hash
	hash.SetSeed(checksumSeed())
	_, _ = hash.WriteString(mode.Type().String() + link)
	_, _ = io.Copy(&hash, content) // A short read gives another sum.
	return hash.Sum64()
}

// entryChecksum returns the checksum of the file that info describes, which has that name in dir.
func entryChecksum(dir *os.Root, name string, info fs.FileInfo) uint64 {
	if file := openRegular(dir, name, info); file != nil {
		defer func() { _ = file.Close() }()
		return checksum(info.Mode(), "", file)
	}
	link, _ := dir.Readlink(name) // It is empty for all but a link.
	return checksum(info.Mode(), link, strings.NewReader(""))
}

// abbreviate shortens a path that is too long for the kernel, and so for a report, to a unique stand-in.
func abbreviate(name string) string {
	if len(name) < unix.PathMax {
		return name
	}
	return fmt.Sprintf("%s[... %08x ...]/%s", name[:1024], crc32.ChecksumIEEE([]byte(name)), path.Base(name))
}

// stamp is enough of a path's state to tell that it changed.
type stamp struct {
	gone, inImage bool
	mode          fs.FileMode
	size          int64
	changed       syscall.Timespec
}

// stamps describes every path that may differ from the image, leaving out what is too deep to walk.
func (g *guest) stamps() map[string]stamp {
	stamps := map[string]stamp{}
	_ = g.walkOwn(func(l layer, e entry) error {
		name, s := path.Join("/", l.at, e.path), stamp{gone: isWhiteout(e), mode: e.Mode()}
		if above, listed := stamps[path.Dir(name)]; !listed || above.inImage || path.Dir(e.path) == "." {
			s.inImage = l.inImage(e.path)
		}
		if s.inImage && l.sameAsImage(e) {
			delete(stamps, name) // A folder above may have been replaced.
			return nil
		}
		if !e.IsDir() {
			s.size, s.changed = e.Size(), e.Sys().(*syscall.Stat_t).Ctim
		} else if s.inImage && l.isOpaque(e, g.boot.Kernel) {
			for _, lower := range l.lowers { // Those that were made again are visited next.
				children, _ := fs.ReadDir(lower.FS(), e.path)
				for _, child := range children {
					stamps[path.Join(name, child.Name())] = stamp{gone: true, inImage: true}
				}
			}
		}
		stamps[abbreviate(name)] = s
		return nil
	})
	return stamps
}

// changes lists up to limit of the paths that changed since it was last called.
func (g *guest) changes(limit int) wire.Response {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.stamps()
	kinds := map[string]string{}
	for name, s := range now {
		old, marked := g.mark[name]
		existed := marked && !old.gone || !marked && s.inImage
		switch {
		case s.gone && existed:
			kinds[name] = "deleted"
		case s.gone:
		case !existed:
			kinds[name] = "created"
		case marked && s != old || !marked && !s.mode.IsDir():
			kinds[name] = "changed"
		}
	}
	for name, old := range g.mark {
		if _, still := now[name]; !still && !old.gone {
			kinds[name] = "deleted"
		}
	}
	g.mark = now
	response := wire.Response{More: max(0, len(kinds)-limit)}
	for _, name := range slices.Sorted(maps.Keys(kinds))[:len(kinds)-response.More] {
		response.Changes = append(response.Changes, wire.Change{Path: name, Kind: kinds[name]})
	}
	return response
}
