package sparse

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

// Limits of a pack that is read.
const (
	maxFiles  = 1 << 16
	maxLength = 1 << 40
)

// ErrCorrupt marks a stream that is not a whole pack.
var ErrCorrupt = errors.New("corrupt pack")

// Unpack writes the pack in r into the empty folder dir. What is wrong with r is an ErrCorrupt.
func Unpack(r io.Reader, dir string) error {
	u := &unpacker{r: r}
	if _, err := io.ReadFull(r, u.buf[:len(header)]); err != nil || string(u.buf[:len(header)]) != header {
		return fmt.Errorf("%w: it does not start with %q", ErrCorrupt, header)
	}
	seen := map[string]int64{".": folderLength}
	for len(seen) <= maxFiles {
		length, data, err := u.record()
		if err != nil || len(data) == 0 {
			return err
		}
		name := string(data)
		_, repeated := seen[name]
		if repeated || !plain(name) || seen[filepath.Dir(name)] != folderLength || length < folderLength || length > maxLength {
			return fmt.Errorf("%w: bad entry %.100q", ErrCorrupt, name)
		}
		seen[name] = length
		if length == folderLength {
			err = os.Mkdir(filepath.Join(dir, name), 0o755)
		} else {
			err = u.file(filepath.Join(dir, name), length)
		}
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("%w: more than %d files", ErrCorrupt, maxFiles)
}

func plain(name string) bool {
	return !strings.Contains(name, "\x00") && filepath.IsLocal(name) && filepath.Clean(name) == name && len(name) < 256
}

type unpacker struct {
	r   io.Reader
	buf [window]byte
}

func (u *unpacker) record() (n int64, data []byte, err error) {
	var head [2]int64
	if err := binary.Read(u.r, binary.BigEndian, &head); err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if head[1] < 0 || head[1] > window {
		return 0, nil, fmt.Errorf("%w: a record of %d bytes", ErrCorrupt, head[1])
	}
	if _, err := io.ReadFull(u.r, u.buf[:head[1]]); err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	return head[0], u.buf[:head[1]], nil
}

func (u *unpacker) file(path string, length int64) (err error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	for end := int64(0); ; {
		at, data, err := u.record()
		if err != nil {
			return err
		} else if len(data) == 0 {
			return f.Truncate(length)
		}
		if at < end || at > length-int64(len(data)) {
			return fmt.Errorf("%w: data out of place in %s", ErrCorrupt, filepath.Base(path))
		}
		if _, err := f.WriteAt(data, at); err != nil {
			return err
		}
		end = at + int64(len(data))
	}
}
