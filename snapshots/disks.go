package snapshots

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/reprise/reprise/internal/cache"
	"github.com/reprise/reprise/internal/rootfs"
)

const diskFile = "disk.ext4"

// maxDisk bounds a disk. Space for the descriptors of that many blocks is set aside in each.
const maxDisk = 256 << 30

// Disks is an image as read-only ext4 files, with true owners whoever made them.
type Disks struct {
	// Top holds the image's own files.
	Top string
	// Host is empty unless the image is based on "host". It then holds the top-level folders named
	// in Under, which show through those of Top.
	Host  string
	Under []string
}

// Disks returns the image as disks for a virtual machine.
func (s *Store) Disks(ctx context.Context, img *Image) (Disks, error) {
	id := img.files(len(img.layers))
	return s.disks.get(ctx, id, func(d Disks) bool { return exists(d.Top) }, func() (disks Disks, err error) {
		disks.Top, err = s.disk(ctx, id, img.name, func() (*rootfs.FS, error) { return s.index(img) })
		if err == nil && img.host != nil {
			disks.Under, err = s.shown(img)
		}
		if err == nil && img.host != nil {
			disks.Host, err = s.disk(ctx, img.host.fingerprint, "host's system folders", func() (*rootfs.FS, error) {
				return img.host.scan(ctx, false)
			})
		}
		if err != nil {
			return Disks{}, fmt.Errorf("making a disk of image %s: %w", img.name, err)
		}
		return disks, nil
	})
}

func (l *local) disk(ctx context.Context, id, label string, index func() (*rootfs.FS, error)) (string, error) {
	dir, err := l.derived(ctx, cache.Ref{Kind: kindDisk, Name: id}, label, func(dir string) error {
		fs, err := index()
		if err != nil {
			return err
		}
		f, err := os.Create(filepath.Join(dir, diskFile))
		if err != nil {
			return err
		}
		err = pipe(
			func(w io.Writer) error { return fs.WriteTar(ctx, w) },
			func(r io.Reader) error { return tar2ext4.ConvertTarToExt4(r, f, tar2ext4.MaximumDiskSize(maxDisk)) },
		)
		return errors.Join(err, f.Chmod(0o444), f.Sync(), f.Close())
	})
	return filepath.Join(dir, diskFile), err
}
