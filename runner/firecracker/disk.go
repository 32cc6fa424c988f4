package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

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
	size := room + inodes*inodeSize + reserved + 1<<20
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, size-size%blockSize)); err != nil {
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

// diskMark is a time of modification that no write gives a file.
var diskMark = time.Unix(1<<20, 0)

// holdDisk opens the private disk before any guest runs, after which a monitor could put another file in its place.
func (v *vmm) holdDisk() (err error) {
	if v.disk, err = openUntrusted(v.path(diskFile)); err != nil {
		return err
	}
	return v.markDisk()
}

// markDisk makes diskWritten false until the next write. It waits for one that is under way, which holds the inode's lock.
func (v *vmm) markDisk() error {
	mark := unix.NsecToTimeval(diskMark.UnixNano())
	return os.NewSyscallError("futimes", unix.Futimes(int(v.disk.Fd()), []unix.Timeval{mark, mark}))
}

func (v *vmm) diskWritten() bool {
	info, err := v.disk.Stat()
	return err != nil || !info.ModTime().Equal(diskMark)
}
