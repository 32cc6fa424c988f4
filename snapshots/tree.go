package snapshots

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

// Tree is an image as folders of this host, to be the lower layers of overlays. Nothing may write to them.
type Tree struct {
	// Top holds the image's own files.
	Top string
	// Under maps a top-level folder of Top, such as "usr", to the folders that show through it,
	// uppermost first. It is empty unless the image is based on "host".
	Under map[string][]string
	// Witness covers those of the folders that are in the store.
	Witness Witness
}

// Tree returns the image unpacked.
func (s *Store) Tree(ctx context.Context, img *Image) (Tree, error) {
	if len(img.grafts) > 0 {
		return s.graftedTree(ctx, img)
	}
	id := img.files(len(img.layers))
	return s.trees.Get(ctx, id, func(t Tree) bool { return t.Witness.Intact() }, func() (tree Tree, err error) {
		tree.Top, err = s.derived(ctx, cache.Ref{Kind: kindTree, Name: id}, img.name, func(dir string) error {
			fs, err := s.index(img)
			if err != nil {
				return err
			}
			return unpack(ctx, fs, dir, s.donor(img))
		})
		tree.Witness = NewWitness(tree.Top)
		if err == nil && img.host != nil {
			err = s.addHostFolders(ctx, &tree, img)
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

// addHostFolders fills in tree.Under for an image that lies above the host's folders.
func (l *local) addHostFolders(ctx context.Context, tree *Tree, img *Image) error {
	names, err := l.shown(img)
	if err != nil {
		return err
	}
	mask, err := l.hostLayer(ctx, "host's hidden paths", img.host, img.host.mask)
	if err != nil {
		return err
	}
	under, own := map[string][]string{}, ""
	tree.Under, tree.Witness = under, tree.Witness+NewWitness(mask)
	for _, name := range names {
		dir := filepath.Join(img.host.root, name)
		var st syscall.Stat_t
		if err := syscall.Stat(dir, &st); err != nil {
			return fmt.Errorf("%s: %w", dir, err)
		}
		// The mask is a layer of its own, so that a folder of the image cannot merge with a hidden one.
		if exists(filepath.Join(mask, name)) {
			under[name] = append(under[name], filepath.Join(mask, name))
		}
		if int(st.Uid) != os.Geteuid() {
			if own, err = l.hostLayer(ctx, "host's folders", img.host, img.host.emptyFolders); err != nil {
				return err
			}
			under[name] = append(under[name], filepath.Join(own, name))
		}
		under[name] = append(under[name], dir)
	}
	if own != "" {
		tree.Witness += NewWitness(own)
	}
	return nil
}

// hostLayer returns the folder of a layer that is made from the host's.
func (l *local) hostLayer(ctx context.Context, label string, h *host, index func(context.Context) (*rootfs.FS, error)) (string, error) {
	return l.derived(ctx, cache.Ref{Kind: kindTree, Name: sum(label, h.id)}, label, func(dir string) error {
		files, err := index(ctx)
		if err != nil {
			return err
		}
		return files.Unpack(ctx, dir, rootfs.Donor{})
	})
}
