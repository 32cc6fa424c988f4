package export

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
)

// ToFile has fill write a file, or standard output for "" and "-". A regular file is replaced
// whole, and only if fill succeeds.
func ToFile(name string, fill func(io.Writer) error) error {
	if name == "" || name == "-" {
		return buffered(os.Stdout, fill)
	}
	if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
		// A link, a pipe or a device is written through.
		return create(name, os.O_TRUNC, fill)
	}
	temp := fmt.Sprintf("%s.%d.partial", name, os.Getpid())
	defer func() { _ = os.Remove(temp) }()
	err := create(temp, os.O_EXCL, fill)
	if fault, ok := errors.AsType[*fs.PathError](err); ok && fault.Path == temp {
		return fmt.Errorf("writing %s: %w", name, fault.Err)
	}
	if err != nil {
		return err
	}
	return os.Rename(temp, name)
}

func create(name string, flag int, fill func(io.Writer) error) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|flag, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(buffered(f, fill), f.Close())
}

func buffered(w io.Writer, fill func(io.Writer) error) error {
	buffer := bufio.NewWriterSize(w, 64<<10)
	if err := fill(buffer); err != nil {
		_ = buffer.Flush() // What was written ends with a whole line.
		return err
	}
	return buffer.Flush()
}

// Lines is the Sink that writes JSON Lines.
func Lines(w io.Writer) Sink {
	return func(_ string, line []byte) error {
		_, err := w.Write(line)
		return err
	}
}

// Folder is the Sink that writes a file for each episode, named by its id.
func Folder(dir string) Sink {
	return func(episodeID string, line []byte) error {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(dir, url.PathEscape(episodeID)+".json"), line, 0o666)
	}
}
