package rootfs

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"github.com/mholt/archives"

	"github.com/reprise/reprise/internal/xattr"
)

// Limits of one layer.
const (
	maxEntries = 4_000_000
	maxBytes   = 128 << 30
	maxName    = 3072
)

// Decompress undoes gzip, zstd, xz or bzip2, going by content, and passes anything else through.
// Those are the formats that Docker unpacks.
func Decompress(r io.Reader) (io.ReadCloser, error) {
	// Identify fails for a plain tar whose first name looks like a compressed stream. Such a tar is
	// passed through, and so is a damaged stream, which the tar reader then refuses.
	format, r, _ := archives.Identify(context.Background(), "", bufio.NewReaderSize(r, 1<<16))
	if archive, ok := format.(archives.CompressedArchive); ok {
		format = archive.Compression
	}
	switch format.(type) {
	case archives.Gz, archives.Zstd, archives.Xz, archives.Bz2:
		return format.(archives.Decompressor).OpenReader(r)
	}
	return io.NopCloser(r), nil
}

// Normalize copies the tar in r to w in the form that Apply reads: names are relative and clean,
// sparse files are written out, and devices, access times and the host's extended attributes are dropped.
// It reads r to its end, so that any checksum of r's is checked.
func Normalize(ctx context.Context, w io.Writer, r io.Reader) error {
	in, out := tar.NewReader(r), tar.NewWriter(w)
	buf := make([]byte, 1<<17)
	var total int64
	for count := 0; ctx.Err() == nil; count++ {
		h, err := in.Next()
		if err == io.EOF {
			if _, err := io.CopyN(io.Discard, r, 1<<26); err != io.EOF {
				return errors.Join(errors.New("reading past the last entry"), err)
			}
			return out.Close()
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return fmt.Errorf("reading entry %d of the tar: %w", count+1, err)
		}
		if count == maxEntries || h.Size > maxBytes-total {
			return fmt.Errorf("%.200s: a layer may hold %d entries and %d GiB", h.Name, maxEntries, maxBytes>>30)
		}
		plain, err := normal(h)
		if err == nil && plain != nil {
			total += plain.Size
			if err = out.WriteHeader(plain); err == nil && plain.Size > 0 {
				_, err = io.CopyBuffer(out, in, buf)
			}
		}
		if err != nil {
			return fmt.Errorf("%.200s: %w", h.Name, err)
		}
	}
	return ctx.Err()
}

// normal returns the header to keep for h, if any.
func normal(h *tar.Header) (*tar.Header, error) {
	plain := &tar.Header{
		Typeflag: h.Typeflag, Name: relative(h.Name), Mode: h.Mode & 0o7777,
		Uid: h.Uid, Gid: h.Gid, ModTime: h.ModTime, Format: tar.FormatPAX,
	}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse, tar.TypeCont:
		plain.Typeflag, plain.Size = tar.TypeReg, h.Size
	case tar.TypeLink:
		plain.Linkname = relative(h.Linkname)
	case tar.TypeSymlink:
		if plain.Linkname = h.Linkname; h.Linkname == "" {
			return nil, errors.New("a symbolic link to nothing")
		}
	case tar.TypeDir, tar.TypeFifo:
	default:
		if !strings.HasPrefix(path.Base(h.Name), whiteout) {
			return nil, nil
		}
		plain.Typeflag = tar.TypeReg
	}
	if plain.Typeflag == tar.TypeReg || plain.Typeflag == tar.TypeDir {
		plain.PAXRecords = xattr.FromHeader(h).Records()
	}
	if len(plain.Name) > maxName || len(plain.Linkname) > maxName {
		return nil, fmt.Errorf("a name may have %d bytes", maxName)
	}
	if min(h.Uid, h.Gid) < 0 || max(h.Uid, h.Gid) >= math.MaxUint32 {
		return nil, fmt.Errorf("%d:%d is not an owner", h.Uid, h.Gid)
	}
	return plain, nil
}

// relative cleans a name as if it started at the root, whose own name is ".".
func relative(name string) string { return path.Join(".", path.Clean("/"+name)) }
