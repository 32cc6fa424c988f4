// Package sparse digests, packs and unpacks folders of files that are mostly zeros, at a cost that
// follows their data and not their length.
//
// A pack is a header line and then, for each file or folder in name order, a record of its name and
// length followed by its runs of blocks that are not all zero. It depends on names and bytes alone,
// so its SHA-256 is the folder's digest.
package sparse

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/internal/holes"
)

const (
	header = "reprise-pack 1\n"
	block  = 4096
	// window is the unit of reading. Runs never cross a multiple of it.
	window = 64 * block
	// folderLength stands in a record for the length of a folder.
	folderLength = -1
)

var zeros [block]byte

// Pack writes the folder dir to w.
func Pack(ctx context.Context, w io.Writer, dir string) error {
	return (&packer{ctx: ctx, w: w}).folder(dir)
}

// Digest returns the hexadecimal SHA-256 of the pack of dir.
func Digest(ctx context.Context, dir string) (string, error) { return digest(ctx, dir, false) }

// Seal turns the zeros in dir's files into holes, makes the files read-only and durable, and
// returns the Digest.
func Seal(ctx context.Context, dir string) (string, error) { return digest(ctx, dir, true) }

func digest(ctx context.Context, dir string, seal bool) (string, error) {
	h := sha256.New()
	err := (&packer{ctx: ctx, w: h, seal: seal}).folder(dir)
	return hex.EncodeToString(h.Sum(nil)), err
}

type packer struct {
	ctx  context.Context
	w    io.Writer
	seal bool
	buf  [window]byte
}

// record writes two numbers, of which the second is the length of data, and then data.
func (p *packer) record(n int64, data []byte) error {
	if err := binary.Write(p.w, binary.BigEndian, [2]int64{n, int64(len(data))}); err != nil {
		return err
	}
	_, err := p.w.Write(data)
	return err
}

func (p *packer) folder(dir string) error {
	if _, err := io.WriteString(p.w, header); err != nil {
		return err
	}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, e fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case e.IsDir():
			return p.record(folderLength, []byte(name))
		case e.Type().IsRegular():
			return p.file(filepath.Join(dir, name), name)
		}
		return fmt.Errorf("%s is neither a file nor a folder", filepath.Join(dir, name))
	})
	if err != nil {
		return err
	}
	return p.record(0, nil)
}

func (p *packer) file(path, name string) error {
	flag := os.O_RDONLY
	if p.seal {
		flag = os.O_RDWR
		if err := os.Chmod(path, 0o600); err != nil {
			return err
		}
	}
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	data, size, err := holes.Data(f, window)
	if err != nil {
		return err
	}
	if err := p.record(size, []byte(name)); err != nil {
		return err
	}
	for _, span := range data {
		for chunk := range span.Chunks(window) {
			if err := p.runs(f, chunk.Start, p.buf[:chunk.Len()]); err != nil {
				return err
			}
		}
	}
	if p.seal {
		if err := errors.Join(f.Chmod(0o444), f.Sync()); err != nil {
			return err
		}
	}
	return p.record(0, nil)
}

// runs packs the window at an offset.
func (p *packer) runs(f *os.File, at int64, buf []byte) error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	if _, err := f.ReadAt(buf, at); err != nil {
		return err
	}
	for len(buf) > 0 {
		n, zero := 0, startsZero(buf)
		for n < len(buf) && startsZero(buf[n:]) == zero {
			n = min(n+block, len(buf))
		}
		if !zero {
			if err := p.record(at, buf[:n]); err != nil {
				return err
			}
		} else if p.seal {
			// A file system without holes only uses more space.
			_ = unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, at, int64(n))
		}
		at, buf = at+int64(n), buf[n:]
	}
	return nil
}

func startsZero(buf []byte) bool {
	n := min(block, len(buf))
	return bytes.Equal(buf[:n], zeros[:n])
}
