// Package holes finds the data in sparse files.
package holes

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Span is the bytes of a file from Start up to End.
type Span struct{ Start, End int64 }

// Len is the number of bytes in the span.
func (s Span) Len() int64 { return s.End - s.Start }

// Chunks yields the span in pieces of at most size bytes.
func (s Span) Chunks(size int64) func(yield func(Span) bool) {
	return func(yield func(Span) bool) {
		for at := s.Start; at < s.End && yield(Span{at, min(at+size, s.End)}); at += size {
		}
	}
}

// Data returns the parts of a file that are not holes, in order, and the file's size. Each part is widened
// to multiples of unit, or to the end of the file. Where the file system cannot tell, all of the file is data.
// It moves the file's offset.
func Data(file *os.File, unit int64) (spans []Span, size int64, err error) {
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return nil, 0, err
	}
	for at := int64(0); at < size; {
		start, err := file.Seek(at, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
			return append(spans, Span{at, size}), size, nil
		} else if err != nil {
			return nil, 0, err
		}
		if at, err = file.Seek(start, unix.SEEK_HOLE); err != nil {
			return nil, 0, err
		}
		at = min(size, (at+unit-1)/unit*unit)
		spans = append(spans, Span{start - start%unit, at})
	}
	return spans, size, nil
}
