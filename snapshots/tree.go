package snapshots

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/cache"
	"github.com/reprise/reprise/internal/rootfs"
)

// Tree is an image as folders of this host, to be the lower layers of overlays. Nothing may write to them.
type Tree struct {
	// Top holds the image's own files.
	Top string
	// Under maps a top-level folder of Top, such as "usr", to the folders that show through it,
	// uppermost first. It is empty unless the image is based on "host".
	Under map[string][]string
}

// Tree returns the image unpacked.
func (s *Store) Tree(ctx context.Context, img *Image) (Tree, error) {
	id := img.files(len(img.layers))
	return s.trees.get(ctx, id, func(t Tree) bool { return exists(t.Top) }, func() (tree Tree, err error) {
		tree.Top, err = s.derived(ctx, cache.Ref{Kind: kindTree, Name: id}, img.name, func(dir string) error {
			fs, err := s.index(img)
			if err != nil {
				return err
			}
			return unpack(ctx, fs, dir, s.donor(img))
		})
		if err == nil && img.host != nil {
			tree.Under, err = s.under(ctx, img)
		}
		if err != nil {
			return Tree{}, fmt.Errorf("unpacking image %s: %w", img.name, err)
		}
		return tree, nil
	})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// unpack also flushes the tree to disk, since no digest would tell if a power cut emptied its files.
func unpack(ctx context.Context, fs *rootfs.FS, dir string, donor rootfs.Donor) error {
	if err := fs.Unpack(ctx, dir, donor); err != nil {
		return err
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return unix.Syncfs(int(f.Fd()))
}

// donor finds the tree of the nearest ancestor that has one.
func (l *local) donor(img *Image) rootfs.Donor {
	for n := len(img.layers) - 1; n > 0; n-- {
		ref := cache.Ref{Kind: kindTree, Name: img.files(n)}
		if ok, _ := l.cache.Hold(ref); ok {
			return rootfs.Donor{Dir: l.cache.Path(ref), Layers: n}
		}
	}
	return rootfs.Donor{}
}

// shown lists the host's top-level folders that the image's layers have not removed.
func (l *local) shown(img *Image) ([]string, error) {
	if len(img.layers) == 1 {
		return img.host.folders, nil
	}
	fs, err := l.index(img)
	if err != nil {
		return nil, err
	}
	return fs.Shown(), nil
}

func (l *local) under(ctx context.Context, img *Image) (map[string][]string, error) {
	names, err := l.shown(img)
	if err != nil {
		return nil, err
	}
	under := map[string][]string{}
	for _, name := range names {
		dir := filepath.Join(img.host.root, name)
		var st syscall.Stat_t
		if err := syscall.Stat(dir, &st); err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		if int(st.Uid) != os.Geteuid() {
			own, err := l.ownFolders(ctx, img.host)
			if err != nil {
				return nil, err
			}
			under[name] = []string{filepath.Join(own, name)}
		}
		under[name] = append(under[name], dir)
	}
	return under, nil
}

// ownFolders returns a copy of the host's folders without their files. An overlay takes a folder's
// owner from its uppermost layer, so this one lets an ordinary user's sandbox write there.
func (l *local) ownFolders(ctx context.Context, h *host) (string, error) {
	ref := cache.Ref{Kind: kindTree, Name: sum("folders", h.fingerprint)}
	return l.derived(ctx, ref, "host's folders", func(dir string) error {
		fs, err := h.scan(ctx, true)
		if err != nil {
			return err
		}
		return fs.Unpack(ctx, dir, rootfs.Donor{})
	})
}
