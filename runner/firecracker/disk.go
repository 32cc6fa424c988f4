package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// diskFeatures leave out the journal and the backup superblocks, and let tables stay unwritten, so
// that an empty disk of any size holds a few blocks. They are named in full, since a new
// mkfs.ext4 turns on features that an older guest would refuse.
const diskFeatures = "none,extent,ext_attr,filetype,dir_index,dir_nlink,large_file,huge_file,extra_isize," +
	"flex_bg,sparse_super,sparse_super2,uninit_bg"

// makeDisk makes a sparse, empty ext4 disk with about room bytes free.
func (b *Backend) makeDisk(ctx context.Context, path string, room int64) error {
	const inodeSize = 256
	inodes := min(4096+room/8192, 1<<26)
	reserved := min(room/50, 16<<20) // The kernel keeps this much back.
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, room+inodes*inodeSize+reserved+1<<20)); err != nil {
		return err
	}
	out, err := exec.CommandContext(ctx, b.mkfs, "-q", "-F", "-m", "0", "-b", "4096", "-G", "4096",
		"-I", strconv.Itoa(inodeSize), "-N", strconv.FormatInt(inodes, 10), "-O", diskFeatures,
		"-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=0:0", path).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", b.mkfs, err, bytes.TrimSpace(out))
	}
	return nil
}

// copyDisk gives the monitor a private copy of a snapshot's disk, unless it has one.
func (v *vmm) copyDisk(snapshot string) error {
	if v.diskOf == snapshot {
		return nil
	}
	if v.diskOf != "" {
		if err := os.Remove(v.path(diskFile)); err != nil {
			return err
		}
	}
	v.diskOf = snapshot
	if err := clone(filepath.Join(snapshot, diskFile), v.path(diskFile)); err != nil {
		return err
	}
	return v.give(diskFile)
}

// clone makes a new file with the bytes of another, at a cost that follows its data and not its
// length. Where the file system can share blocks, it costs next to nothing.
func clone(from, to string) (err error) {
	source, err := os.OpenFile(from, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, target.Close()) }()
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return nil
	}
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	for at := int64(0); at < size; {
		start, err := source.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		if at, err = source.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		if err := copyData(target, source, start, at); err != nil {
			return err
		}
	}
	return target.Truncate(size)
}

// copyData copies a range, less the chunks of it that are all zero.
func copyData(target, source *os.File, start, end int64) error {
	buffer := make([]byte, min(end-start, int64(len(zeros))))
	for ; start < end; start += int64(len(buffer)) {
		buffer = buffer[:min(end-start, int64(len(buffer)))]
		if _, err := source.ReadAt(buffer, start); err != nil {
			return err
		}
		if !bytes.Equal(buffer, zeros[:len(buffer)]) {
			if _, err := target.WriteAt(buffer, start); err != nil {
				return err
			}
		}
	}
	return nil
}

var zeros [256 << 10]byte
