package firecracker

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/holes"
)

const (
	// blockSize is the unit in which memory and disks are compared.
	blockSize = 4096
	// chunkSize is the most that is read at once.
	chunkSize = 64 * blockSize
	// minShared is the least that is worth an extent of its own.
	minShared = 16 * blockSize
)

var zeros [chunkSize]byte

func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

// openUntrusted opens a file that a jailed monitor may have replaced with a link or a pipe.
func openUntrusted(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// create makes a new file, which write fills.
func create(path string, write func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// clone makes a new file with the bytes of another, at a cost that follows its data and not its
// length. Where the file system can share blocks, it costs next to nothing.
func clone(from, to string) error {
	source, err := openUntrusted(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	return create(to, func(target *os.File) error { return cloneFile(target, source) })
}

// cloneFile is clone into an empty file. It leaves out the chunks that are all zero.
func cloneFile(target, source *os.File) error {
	if unix.IoctlFileClone(int(target.Fd()), int(source.Fd())) == nil {
		return nil
	}
	spans, size, err := holes.Data(source, blockSize)
	if err != nil {
		return err
	}
	buffer := make([]byte, chunkSize)
	for _, data := range spans {
		for chunk := range data.Chunks(chunkSize) {
			piece := buffer[:chunk.Len()]
			if _, err = source.ReadAt(piece, chunk.Start); err == nil && !isZero(piece) {
				_, err = target.WriteAt(piece, chunk.Start)
			}
			if err != nil {
				return err
			}
		}
	}
	return target.Truncate(size)
}

// copyRange copies length bytes from a place to an offset of target. The kernel copies a long range itself, or shares
// its blocks where the file system can. A short one goes through buffer, which is quicker than sharing it.
func copyRange(target *os.File, offset int64, from place, length int64, buffer []byte) error {
	for length >= minShared {
		n, _ := unix.CopyFileRange(int(from.file.Fd()), &from.at, int(target.Fd()), &offset, int(length), 0)
		if n <= 0 { // An ordinary copy either works, or says what is wrong.
			break
		}
		length -= int64(n)
	}
	n, err := io.CopyBuffer(io.NewOffsetWriter(target, offset), io.NewSectionReader(from.file, from.at, length), buffer)
	if err == nil && n < length {
		return io.ErrUnexpectedEOF
	}
	return err
}

// holesAreExact reports whether, in dir, a file's holes are just the pages that were never written.
// Some file systems count in larger units, turn zeros into holes, or show no holes at all.
func holesAreExact(dir string) bool {
	file, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return false
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	page := int64(os.Getpagesize())
	written := []holes.Span{
		{Start: page, End: 2 * page}, {Start: 3 * page, End: 4 * page}, {Start: 511 * page, End: 1025 * page}, {Start: 1026 * page, End: 1027 * page},
	}
	err = file.Truncate(2048 * page)
	for _, s := range written {
		if err == nil {
			_, err = file.WriteAt(make([]byte, s.Len()), s.Start)
		}
	}
	if err != nil || file.Sync() != nil {
		return false
	}
	found, _, err := holes.Data(file, blockSize)
	return err == nil && slices.Equal(found, written)
}
