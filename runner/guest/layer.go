package guest

import (
	"archive/tar"
	"hash/maphash"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// walk visits all that the sandbox has written to this overlay.
func (l layer) walk(visit func(name string, info fs.FileInfo) error) error {
	return walk(l.upper, ".", func(name string, info fs.FileInfo) error {
		if name == "." {
			return nil
		}
		return visit(name, info)
	})
}

// isWhiteout reports whether an entry of an upper folder stands for a deletion.
func isWhiteout(info fs.FileInfo) bool {
	return info.Mode()&fs.ModeCharDevice != 0 && info.Sys().(*syscall.Stat_t).Rdev == 0
}

// isOpaque reports whether an upper folder replaces the lower one of its name.
func (l layer) isOpaque(name string, kernel string) bool {
	dir, err := l.upper.OpenFile(name, syscall.O_DIRECTORY, 0)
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
// happens when it is only opened for writing.
func (l layer) sameAsImage(name string, info fs.FileInfo) bool {
	for _, lower := range l.lowers {
		if was, err := lower.Lstat(name); err == nil {
			return info.Mode().IsRegular() && was.Mode() == info.Mode() && was.Size() == info.Size() &&
				was.ModTime().Equal(info.ModTime()) && checksum(lower, name) == checksum(l.upper, name) &&
				was.Sys().(*syscall.Stat_t).Uid == info.Sys().(*syscall.Stat_t).Uid
		}
	}
	return false
}

var checksumSeed = sync.OnceValue(maphash.MakeSeed)

func checksum(root *os.Root, name string) uint64 {
	var hash maphash.Hash
	hash.SetSeed(checksumSeed())
	if file, err := root.OpenFile(name, syscall.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
		_, _ = io.Copy(&hash, file) // A short read gives another sum.
		_ = file.Close()
	}
	return hash.Sum64()
}

// writeLayer writes how the sandbox differs from its image, as an OCI layer.
func (a *agent) writeLayer(w io.Writer) error {
	archive := tar.NewWriter(w)
	marker := func(dir, base string) error {
		return archive.WriteHeader(&tar.Header{Typeflag: tar.TypeReg, Name: path.Join(dir, base)})
	}
	for _, l := range a.layers {
		err := l.walk(func(name string, info fs.FileInfo) error {
			as := path.Join(l.at, name)
			if isWhiteout(info) {
				return marker(path.Dir(as), whiteoutPrefix+path.Base(as))
			}
			if err := writeEntry(archive, l.upper, name, as, info); err != nil {
				return err
			}
			if info.IsDir() && l.isOpaque(name, a.boot.Kernel) && l.inImage(name) {
				return marker(as, opaqueMarker)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return archive.Close()
}

// stamp is enough of a path's state to tell that it changed.
type stamp struct {
	gone, inImage bool
	mode          fs.FileMode
	size          int64
	changed       syscall.Timespec
}

// stamps describes every path that may differ from the image.
func (a *agent) stamps() (map[string]stamp, error) {
	stamps := map[string]stamp{}
	for _, l := range a.layers {
		err := l.walk(func(name string, info fs.FileInfo) error {
			s := stamp{gone: isWhiteout(info), inImage: l.inImage(name), mode: info.Mode()}
			if s.inImage && l.sameAsImage(name, info) {
				return nil
			}
			if !info.IsDir() {
				s.size, s.changed = info.Size(), info.Sys().(*syscall.Stat_t).Ctim
			} else if s.inImage && l.isOpaque(name, a.boot.Kernel) {
				for _, lower := range l.lowers { // Those that were made again are visited next.
					entries, _ := fs.ReadDir(lower.FS(), name)
					for _, entry := range entries {
						stamps[path.Join("/", l.at, name, entry.Name())] = stamp{gone: true, inImage: true}
					}
				}
			}
			stamps[path.Join("/", l.at, name)] = s
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return stamps, nil
}

func (a *agent) changes(limit int) (wire.Response, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	now, err := a.stamps()
	if err != nil {
		return wire.Response{}, err
	}
	kinds := map[string]string{}
	for name, s := range now {
		old, marked := a.mark[name]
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
	for name, old := range a.mark {
		if _, still := now[name]; !still && !old.gone {
			kinds[name] = "deleted"
		}
	}
	a.mark = now
	response := wire.Response{More: max(0, len(kinds)-limit)}
	for _, name := range slices.Sorted(maps.Keys(kinds))[:len(kinds)-response.More] {
		response.Changes = append(response.Changes, wire.Change{Path: name, Kind: kinds[name]})
	}
	return response, nil
}
