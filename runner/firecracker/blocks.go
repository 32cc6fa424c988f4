package firecracker

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

const (
	// blockSize is the unit in which memory and disks are compared.
	blockSize = 4096
	// chunkSize is the most that is read at once.
	chunkSize = 64 * blockSize
)

var zeros [chunkSize]byte

func isZero(data []byte) bool { return bytes.Equal(data, zeros[:len(data)]) }

// span is the bytes of a file from start up to end.
type span struct{ start, end int64 }

// chunks yields the span in pieces of at most chunkSize.
func (s span) chunks(yield func(span) bool) {
	for at := s.start; at < s.end && yield(span{at, min(at+chunkSize, s.end)}); at += chunkSize {
	}
}

func (s span) length() int64 { return s.end - s.start }

// openUntrusted opens a file that a jailed monitor may have replaced with a link or a pipe.
func openUntrusted(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// dataSpans returns the parts of a file that are not holes, in whole blocks, and its size.
func dataSpans(file *os.File) (spans []span, size int64, err error) {
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	for at := int64(0); at < size; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return nil, 0, err
		}
		if at, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, 0, err
		}
		at = min(size, (at+blockSize-1)/blockSize*blockSize)
		spans = append(spans, span{start - start%blockSize, at})
	}
	return spans, size, nil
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
	spans, size, err := dataSpans(source)
	if err != nil {
		return err
	}
	buffer := make([]byte, chunkSize)
	for _, data := range spans {
		for chunk := range data.chunks {
			piece := buffer[:chunk.length()]
			if _, err = source.ReadAt(piece, chunk.start); err == nil && !isZero(piece) {
				_, err = target.WriteAt(piece, chunk.start)
			}
			if err != nil {
				return err
			}
		}
	}
	return target.Truncate(size)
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
	written := []span{{page, 2 * page}, {3 * page, 4 * page}, {511 * page, 1025 * page}, {1026 * page, 1027 * page}}
	err = file.Truncate(2048 * page)
	for _, s := range written {
		if err == nil {
			_, err = file.WriteAt(make([]byte, s.length()), s.start)
		}
	}
	if err != nil || file.Sync() != nil {
		return false
	}
	found, _, err := dataSpans(file)
	return err == nil && slices.Equal(found, written)
}
