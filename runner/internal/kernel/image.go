package kernel

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/mholt/archives"
	"github.com/mikelolasagasti/xz"
	"github.com/moby/sys/atomicwriter"
)

// maxUnpacked bounds a kernel or a module once it is decompressed.
const maxUnpacked = 1 << 30

// Offsets in a bzImage, from the x86 boot protocol.
const (
	setupSectorsAt  = 0x1f1
	headerMagicAt   = 0x202
	versionAt       = 0x20e
	payloadOffsetAt = 0x248
	payloadLengthAt = 0x24c
	headerEnd       = 0x250
	sector          = 512
)

var le = binary.LittleEndian

func has(data []byte, at int, magic string) bool {
	return len(data) >= at && bytes.HasPrefix(data[at:], []byte(magic))
}

// bootable reports whether data is an ELF vmlinux or an arm64 Image.
func bootable(data []byte) bool { return has(data, 0, "\x7fELF") || has(data, 56, "ARM\x64") }

func isBzImage(data []byte) bool { return len(data) >= headerEnd && has(data, headerMagicAt, "HdrS") }

// isZboot reports whether data is an arm64 Image inside an EFI program that decompresses it.
func isZboot(data []byte) bool { return len(data) >= 16 && has(data, 0, "MZ") && has(data, 4, "zimg") }

func bzImageVersion(head []byte) string {
	if !isBzImage(head) {
		return ""
	}
	at := int(le.Uint16(head[versionAt:]))
	if at == 0 || at+sector >= len(head) {
		return ""
	}
	text := head[at+sector:]
	return string(text[:max(0, bytes.IndexAny(text, " \x00"))])
}

// Digest returns the hexadecimal SHA-256 of the kernel's file.
func (k *Kernel) Digest() (string, error) {
	file, err := os.Open(k.Path)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Unpack puts the uncompressed kernel at path, readable by all, unless it is there already.
// Name the path after the Digest. Any number of processes may do this at once.
func (k *Kernel) Unpack(path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	data, err := os.ReadFile(k.Path)
	if err != nil {
		return err
	}
	if data, err = unpack(data); err != nil {
		return fmt.Errorf("unpacking the kernel %s: %w", k.Path, err)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, 0o444)
}

func unpack(data []byte) (image []byte, err error) {
	if bootable(data) {
		return data, nil
	}
	start, length := int64(0), int64(len(data))
	switch {
	case isBzImage(data):
		start = (int64(data[setupSectorsAt])+1)*sector + int64(le.Uint32(data[payloadOffsetAt:]))
		length = int64(le.Uint32(data[payloadLengthAt:]))
	case isZboot(data):
		start, length = int64(le.Uint32(data[8:])), int64(le.Uint32(data[12:]))
	}
	if length < 4 || start+length > int64(len(data)) {
		return nil, errors.New("the file is cut short")
	}
	payload, size := data[start:start+length], int64(-1)
	if isBzImage(data) { // The size follows the stream, where a decompressor would take it for damage.
		size = int64(le.Uint32(payload[length-4:]))
		if !has(payload, 0, gzipMagic) { // It is part of gzip's own trailer.
			payload = payload[:length-4]
		}
	}
	switch image, err = decompress(payload); {
	case err != nil:
		return nil, err
	case !bootable(image) || size >= 0 && size != int64(len(image)):
		return nil, errors.New("it does not hold a whole kernel")
	}
	return image, nil
}

const gzipMagic, xzMagic, legacyLZ4Magic = "\x1f\x8b", "\xfd7zXZ\x00", "\x02\x21\x4c\x18"

// openCompressed returns the content of a compressed kernel or module. Two formats are peculiar to
// kernels, and the archives package reads neither: LZ4's legacy frames, and xz with the dictionary
// of 128 MiB that Linux has used since 6.12.
func openCompressed(data []byte) (io.ReadCloser, error) {
	switch {
	case has(data, 0, legacyLZ4Magic):
		return archives.Lz4{}.OpenReader(bytes.NewReader(data))
	case has(data, 0, xzMagic):
		r, err := xz.NewReader(bytes.NewReader(data), 256<<20)
		return io.NopCloser(r), err
	}
	format, r, err := archives.Identify(context.Background(), "", bytes.NewReader(data))
	if compression, ok := format.(archives.Decompressor); ok {
		return compression.OpenReader(r)
	}
	return nil, fmt.Errorf("its compression is unknown or damaged: %w", cmp.Or(err, archives.NoMatch))
}

// isCompressed goes by the start of a file, which may be too short to decompress.
func isCompressed(head []byte) bool {
	r, err := openCompressed(head)
	if err == nil {
		_ = r.Close()
	}
	return !errors.Is(err, archives.NoMatch)
}

func decompress(data []byte) ([]byte, error) {
	r, err := openCompressed(data)
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }()
	out := bytes.NewBuffer(make([]byte, 0, 5*len(data)))
	if n, err := out.ReadFrom(io.LimitReader(r, maxUnpacked+1)); err != nil {
		return nil, err
	} else if n > maxUnpacked {
		return nil, errors.New("it unpacks to more than 1 GiB")
	}
	return out.Bytes(), nil
}
