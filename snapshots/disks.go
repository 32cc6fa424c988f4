package snapshots

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/Microsoft/hcsshim/ext4/tar2ext4"

	"github.com/reprise/reprise/snapshots/internal/cache"
	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

const diskFile = "disk.ext4"

// maxDisk replaces tar2ext4's bound of 16 GiB.
const maxDisk = 256 << 30

// Disks is an image as read-only ext4 files, with true owners whoever made them.
type Disks struct {
	// Top holds the image's own files.
	Top string
	// Host is empty unless the image is based on "host". It then holds the top-level folders named
	// in Under, which show through those of Top.
	Host  string
	Under []string
	// Witness covers both files.
	Witness Witness
}

// Disks returns the image as disks for a virtual machine.
func (s *Store) Disks(ctx context.Context, img *Image) (Disks, error) {
	if len(img.grafts) > 0 {
		return s.graftedDisks(ctx, img)
	}
	id := img.files(len(img.layers))
	return s.disks.Get(ctx, id, func(d Disks) bool { return d.Witness.Intact() }, func() (disks Disks, err error) {
		disks.Top, err = s.disk(ctx, id, img.name, func() (*rootfs.FS, error) { return s.index(img) }, func() error { return nil })
		disks.Witness = NewWitness(filepath.Dir(disks.Top))
		if err == nil && img.host != nil {
			disks.Under, err = s.shown(img)
		}
		if err == nil && img.host != nil {
			disks.Host, err = s.disk(ctx, img.host.id, "host's system folders", func() (*rootfs.FS, error) {
				files, err := img.host.scan(ctx, func(string, fs.FileInfo) bool { return true })
				if err == nil {
					files.ReadXattrs(img.host.root)
				}
				return files, err
			}, func() error { return s.CheckHost(ctx, img) })
			disks.Witness += NewWitness(filepath.Dir(disks.Host))
		}
		if err != nil {
			return Disks{}, fmt.Errorf("making a disk of image %s: %w", img.name, err)
		}
		return disks, nil
	})
}

// disk packs what index returns, unless the store has it. The disk is kept only if check then passes.
func (l *local) disk(ctx context.Context, id, label string, index func() (*rootfs.FS, error), check func() error) (string, error) {
	dir, err := l.derived(ctx, cache.Ref{Kind: kindDisk, Name: id}, label, func(dir string) error {
		files, err := index()
		if err != nil {
			return err
		}
		f, err := os.Create(filepath.Join(dir, diskFile))
		if err != nil {
			return err
		}
		err = pipe(
			func(w io.Writer) error { return files.WriteTar(ctx, w) },
			func(r io.Reader) error { return tar2ext4.ConvertTarToExt4(r, f, tar2ext4.MaximumDiskSize(maxDisk)) },
		)
		if err == nil {
			err = padInodeBitmaps(f)
		}
		return errors.Join(err, check(), f.Chmod(0o444), f.Sync(), f.Close())
	})
	return filepath.Join(dir, diskFile), err
}

// padInodeBitmaps sets the bits beyond each group's last inode, as ext4 asks and tar2ext4 omits to.
func padInodeBitmaps(f *os.File) error {
	const blockSize, superblock, descriptorSize = 4096, 1024, 32
	var err error
	field := func(offset int64) int64 {
		var b [4]byte
		if err == nil {
			_, err = f.ReadAt(b[:], offset)
		}
		return int64(binary.LittleEndian.Uint32(b[:]))
	}
	inodes, perGroup := field(superblock), field(superblock+40)
	padding := bytes.Repeat([]byte{0xff}, int(blockSize-perGroup/8))
	for group := int64(0); err == nil && group*perGroup < inodes; group++ {
		if bitmap := field(blockSize + group*descriptorSize + 4); err == nil {
			_, err = f.WriteAt(padding, bitmap*blockSize+perGroup/8)
		}
	}
	return err
}
