// Package patch stores a file as edits to its previous version, and puts it together again.
//
// A chain is a list of folders, oldest first. The first has the file NAME, and each other has NAME.patch.
// A patch is a series of zstd frames: its new bytes, blockSize to a frame, and then its table. It ends
// with the offset of the table, as 8 bytes.
//
// It is for streams, such as a tar of a sandbox's files, in which one insertion moves all that follows. A virtual
// machine's pages and blocks stay in place, and package firecracker has a plainer format for them.
package patch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// Suffix ends the name of a patch.
const Suffix = ".patch"

const (
	version   = 1
	blockSize = 1 << 20
	// isNew is the source of an edit that takes the next of the patch's new bytes.
	isNew = -1
)

// The options are constant and valid, so neither fails.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithWindowSize(blockSize))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil)
		return d
	})
)

// edit adds length bytes from an offset in the previous version, or from isNew.
type edit struct{ source, length int64 }

// table is stored as varints: the version, the number of blocks, where each ends, and the edits.
type table struct {
	blockEnds []int64
	edits     []edit
}

// Writer writes a patch. It is a diff.Editor.
type Writer struct {
	file *os.File
	size int64
	table
	block, frame []byte
}

// Create starts the patch of the file name in the folder dir. The caller closes it.
func Create(dir, name string) (*Writer, error) {
	file, err := os.Create(filepath.Join(dir, name+Suffix))
	return &Writer{file: file}, err
}

func (w *Writer) Write(p []byte) (int, error) {
	if last := len(w.edits) - 1; last >= 0 && w.edits[last].source == isNew {
		w.edits[last].length += int64(len(p))
	} else {
		w.edits = append(w.edits, edit{isNew, int64(len(p))})
	}
	for rest := p; len(rest) > 0; {
		taken := min(len(rest), blockSize-len(w.block))
		w.block, rest = append(w.block, rest[:taken]...), rest[taken:]
		if len(w.block) == blockSize {
			if err := w.endBlock(); err != nil {
				return 0, err
			}
		}
	}
	return len(p), nil
}

// Copy implements diff.Editor.
func (w *Writer) Copy(offset, length int64) error {
	w.edits = append(w.edits, edit{offset, length})
	return nil
}

func (w *Writer) endBlock() error {
	if len(w.block) == 0 {
		return nil
	}
	w.frame, w.block = encoder().EncodeAll(w.block, w.frame[:0]), w.block[:0]
	w.size += int64(len(w.frame))
	w.blockEnds = append(w.blockEnds, w.size)
	_, err := w.file.Write(w.frame)
	return err
}

// Close completes the patch.
func (w *Writer) Close() error {
	err := w.endBlock()
	if err == nil {
		_, err = w.file.Write(binary.BigEndian.AppendUint64(encoder().EncodeAll(w.encode(), nil), uint64(w.size)))
	}
	return errors.Join(err, w.file.Close())
}

func (t table) encode() []byte {
	data := binary.AppendVarint(binary.AppendVarint(nil, version), int64(len(t.blockEnds)))
	for _, end := range t.blockEnds {
		data = binary.AppendVarint(data, end)
	}
	for _, e := range t.edits {
		data = binary.AppendVarint(binary.AppendVarint(data, e.source), e.length)
	}
	return data
}

var errDamaged = errors.New("the patch is damaged, or is not of the version before it")

func readTable(file *os.File) (t table, err error) {
	info, err := file.Stat()
	if err != nil {
		return t, err
	}
	var tail [8]byte
	end := info.Size() - int64(len(tail))
	if end < 0 {
		return t, errDamaged
	}
	if _, err := file.ReadAt(tail[:], end); err != nil {
		return t, err
	}
	data, err := readFrame(file, int64(binary.BigEndian.Uint64(tail[:])), end, nil)
	if err != nil {
		return t, err
	}
	return decodeTable(data, end)
}

func decodeTable(data []byte, fileSize int64) (t table, err error) {
	var numbers []int64
	for len(data) > 0 {
		number, width := binary.Varint(data)
		if width <= 0 {
			return t, errDamaged
		}
		numbers, data = append(numbers, number), data[width:]
	}
	if len(numbers) > 0 && numbers[0] != version {
		return t, fmt.Errorf("it has format version %d, and this Reprise reads version %d; upgrade it", numbers[0], version)
	}
	if len(numbers) < 2 || numbers[1] < 0 || numbers[1] > int64(len(numbers)-2) {
		return t, errDamaged
	}
	t.blockEnds, numbers = numbers[2:2+numbers[1]], numbers[2+numbers[1]:]
	for _, end := range t.blockEnds {
		if end > fileSize {
			return t, errDamaged
		}
	}
	for ; len(numbers) > 0; numbers = numbers[2:] {
		if len(numbers) < 2 || numbers[0] < isNew || numbers[1] < 0 {
			return t, errDamaged
		}
		t.edits = append(t.edits, edit{numbers[0], numbers[1]})
	}
	return t, nil
}

// readFrame decodes a range of a file into buffer.
func readFrame(file *os.File, start, end int64, buffer []byte) ([]byte, error) {
	if start < 0 || start > end {
		return nil, errDamaged
	}
	frame := make([]byte, end-start)
	if _, err := file.ReadAt(frame, start); err != nil {
		return nil, err
	}
	data, err := decoder().DecodeAll(frame, buffer[:0])
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return data, nil
}
