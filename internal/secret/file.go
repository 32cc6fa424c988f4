package secret

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/reprise/reprise/internal/redact"
	"github.com/reprise/reprise/internal/textfile"
)

const (
	// MaxBytes is the size of the largest secret.
	MaxBytes = 16 << 10
	// maxValues is how many of a file's values are remembered. Each makes all redaction slower.
	maxValues = 100
)

// files holds each File by its name and path, so that all of its users know the same values.
var files sync.Map

// File is a secret in a file. Each use looks whether the file has been replaced. Once it has had a
// value it keeps that through any fault, since a rotation may leave the file missing or empty for a
// moment. It is safe for concurrent use.
type File struct {
	variable, path string

	mu sync.Mutex
	// values ends with the present one. It is replaced, and never changed in place.
	values []string
	watch  Watch
	fault  error
}

// Path returns the file's path as it was given.
func (f *File) Path() string { return f.path }

// Read returns the present value. It fails only if there has never been one.
func (f *File) Read() (string, error) {
	values, err := f.refresh()
	if len(values) == 0 {
		return "", err
	}
	return values[len(values)-1], nil
}

// Values returns the latest values that the file has had, oldest first. The caller must not change them.
func (f *File) Values() []string {
	values, _ := f.refresh()
	return values
}

func (f *File) refresh() ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !f.watch.Changed(f.path) && f.fault == nil {
		return f.values, nil
	}
	value, err := readValue(f.path)
	switch {
	case err != nil:
		err = fmt.Errorf("%s: %w", f.describe(), err)
		if len(f.values) > 0 && f.fault == nil {
			slog.Warn(err.Error() + "; going on with its last value")
		}
	case len(f.values) == 0 || f.values[len(f.values)-1] != value:
		earlier := slices.DeleteFunc(slices.Clone(f.values), func(old string) bool { return old == value })
		f.values = append(earlier[max(0, len(earlier)+1-maxValues):], value)
	}
	f.fault = err
	return f.values, err
}

// describe leaves out a path that may be the secret itself, put in the wrong variable.
func (f *File) describe() string {
	if _, err := os.Lstat(f.path); err != nil && !strings.HasPrefix(f.path, "/") {
		return f.variable
	}
	return f.variable + ": " + redact.WithoutProviderKeys(f.path)
}

func readValue(path string) (string, error) {
	data, err := readSmall(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return "", err
	}
	switch value := strings.TrimSpace(string(textfile.Decode(data))); {
	case value == "":
		return "", errors.New("the file is empty")
	case strings.ContainsAny(value, "\r\n"):
		return "", errors.New("the file has several lines, and must hold only the value")
	case !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl):
		return "", errors.New("the file has a control character, or is not UTF-8 text")
	default:
		return value, nil
	}
}

func readSmall(path string) ([]byte, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // A pipe would block the opening.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxBytes+1))
	if len(data) > MaxBytes {
		return nil, fmt.Errorf("the file has more than %d bytes, the most for a secret", MaxBytes)
	}
	return data, err
}
