package spool

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Error is a fault of a temporary file, such as a full disk. It says nothing about the input that was being read.
type Error struct {
	// Dir is the file's folder.
	Dir string
	Err error
}

func (e *Error) Error() string {
	return fmt.Sprintf("keeping the rows in a temporary file in %s: %v", e.Dir, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// IsError reports whether an error is, or wraps, an Error.
func IsError(err error) bool { return errors.As(err, new(*Error)) }

func newError(dir string, err error) error {
	if err == nil {
		return nil
	}
	return &Error{dir, withoutPath(err)}
}

// withoutPath returns the cause of a PathError, which a reader would take for one of its own file.
func withoutPath(err error) error {
	if fault, ok := errors.AsType[*fs.PathError](err); ok {
		return fault.Err
	}
	return err
}

// File is a temporary file without a name, which is only appended to. Its errors are of the type Error.
// If it has been mapped it must be closed. Otherwise the garbage collector may be left to do that.
type File struct {
	file   *os.File
	dir    string
	size   int64
	mapped []byte
}

// Create returns an empty File in dir. The system's temporary folder serves if that is empty or cannot be written.
func Create(dir string) (*File, error) {
	file, err := createUnnamed(dir)
	if err != nil {
		dir = os.TempDir()
		file, err = createUnnamed(dir)
	}
	if err != nil {
		return nil, newError(dir, err)
	}
	return &File{file: file, dir: dir}, nil
}

func createUnnamed(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if file, err := os.OpenFile(dir, os.O_RDWR|os.O_EXCL|unix.O_TMPFILE, 0o600); err == nil {
		return file, nil
	}
	file, err := os.CreateTemp(dir, ".spool-") // Not every file system has O_TMPFILE.
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Size returns how many bytes have been written.
func (f *File) Size() int64 { return f.size }

func (f *File) Write(data []byte) (int, error) {
	n, err := f.file.Write(data)
	f.size += int64(n)
	return n, newError(f.dir, err)
}

// ReadAt fills data from an offset on. All of that must have been written.
func (f *File) ReadAt(data []byte, at int64) (int, error) {
	n, err := f.file.ReadAt(data, at)
	if err != nil { // It is not wrapped, since a caller would take an io.EOF for the end of its input.
		return n, &Error{f.dir, fmt.Errorf("it cannot be read back: %v", withoutPath(err))}
	}
	return n, nil
}

// Map returns all that has been written, for a library that wants it as one slice. It may be called once.
// The bytes must not be changed, nor used after Close. Those that are read take memory until Evict is called.
func (f *File) Map() (_ []byte, err error) {
	if f.size > 0 {
		f.mapped, err = unix.Mmap(int(f.file.Fd()), 0, int(f.size), unix.PROT_READ, unix.MAP_SHARED)
	}
	return f.mapped, newError(f.dir, err)
}

// Evict gives back the memory of the mapped bytes. They stay valid, and come from the file when they are next read.
func (f *File) Evict() {
	_ = unix.Madvise(f.mapped, unix.MADV_DONTNEED) // If it fails, they stay in memory.
}

// Close frees the file's room on disk.
func (f *File) Close() {
	if f.mapped != nil {
		_ = unix.Munmap(f.mapped)
		f.mapped = nil
	}
	_ = f.file.Close() // Nothing reads it again.
}
