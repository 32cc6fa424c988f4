package arrowfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/reprise/reprise/internal/spool"
)

// largeBatch is a record batch whose buffers are unpacked in a temporary file.
//
// Arrow's reader would copy every buffer into memory. So it is shown the batch with no rows, and makes
// empty columns that have the right types and dictionaries. fill then gives those their buffers.
type largeBatch struct {
	file *spool.File
	rows int64
	// nodes has the length and the count of nulls of each array, depth first. buffers follows the same order.
	nodes   [][2]int64
	buffers [][]byte
}

// storedBuffer is a buffer in a message's body. size is what it takes once it is unpacked.
type storedBuffer struct {
	data       *io.SectionReader
	size       int64
	compressed bool
}

// spoolIfLarge sets m.large if a message is a large record batch, and then changes meta to that of an empty one.
func (m *messages) spoolIfLarge(meta []byte, body *io.SectionReader) (bool, error) {
	message := root(meta)
	header, kind := message.child(messageHeader), message.GetByteSlot(slot(messageHeaderType), 0)
	if kind == schemaMessage {
		m.bigEndian = header.GetInt16Slot(slot(schemaEndianness), 0) != 0
	}
	if kind != batchMessage || m.bigEndian {
		return false, nil
	}
	nodes, nodeBytes := header.pairs(batchNodes)
	places, placeBytes := header.pairs(batchBuffers)
	compressed := header.offset(batchCompression) != 0
	stored, size, err := m.locate(body, places, compressed)
	if err != nil || size <= m.InMemory {
		return false, err
	}
	file, err := spool.Create(m.SpoolDir)
	if err != nil {
		return false, err
	}
	m.large = &largeBatch{file: file, rows: header.GetInt64Slot(slot(batchLength), 0), nodes: nodes}
	var codec byte
	if compressed {
		compression := header.child(batchCompression)
		codec = compression.GetByteSlot(slot(compressionCodec), lz4Codec)
	}
	header.MutateInt64Slot(slot(batchLength), 0)
	clear(nodeBytes)
	clear(placeBytes)
	return true, m.large.unpack(stored, codec)
}

func (m *messages) closeLarge() {
	if m.large != nil {
		m.large.file.Close()
		m.large = nil
	}
}

// locate finds a batch's buffers by their offsets and lengths in its body, and adds up their sizes.
func (m *messages) locate(body *io.SectionReader, places [][2]int64, compressed bool) (buffers []storedBuffer, total int64, _ error) {
	for _, place := range places {
		at, length := place[0], place[1]
		if length < 0 || length > 0 && (at < 0 || length > body.Size()-at) {
			return nil, 0, errors.New("a buffer lies outside its batch")
		}
		buffer := storedBuffer{data: io.NewSectionReader(body, at, length), size: length}
		if compressed && length > 0 {
			// It starts with its size, or with -1 if packing did not make it smaller.
			if err := binary.Read(buffer.data, binary.LittleEndian, &buffer.size); err != nil {
				return nil, 0, errCutOff
			}
			if buffer.compressed = buffer.size != -1; !buffer.compressed {
				buffer.size = length - 8
			}
		}
		if m.room == m.Limit && buffer.size > m.Limit-total {
			return nil, 0, m.tooLarge()
		} else if buffer.size < 0 || buffer.size > m.room-total {
			return nil, 0, fmt.Errorf("a buffer of %d bytes is more than its batch may hold", buffer.size)
		}
		buffers, total = append(buffers, buffer), total+buffer.size
	}
	return buffers, total, nil
}

// unpack writes the buffers to the file, and maps them.
func (b *largeBatch) unpack(stored []storedBuffer, codec byte) error {
	const alignment = 64
	starts := make([]int64, len(stored))
	for i, buffer := range stored {
		if _, err := b.file.Write(make([]byte, -b.file.Size()&(alignment-1))); err != nil {
			return err
		}
		starts[i] = b.file.Size()
		if err := buffer.copyTo(b.file, codec); spool.IsError(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("a buffer cannot be unpacked: %v", err) // Arrow would take an io.EOF for the end.
		}
	}
	all, err := b.file.Map()
	if err != nil {
		return err
	}
	for i, start := range starts {
		end := start + stored[i].size
		b.buffers = append(b.buffers, all[start:end:end])
	}
	return nil
}

func (s storedBuffer) copyTo(w io.Writer, codec byte) error {
	var plain io.Reader = s.data
	switch {
	case !s.compressed:
	case codec == lz4Codec:
		plain = lz4.NewReader(s.data)
	case codec == zstdCodec:
		decoder, err := zstd.NewReader(s.data, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer decoder.Close()
		plain = decoder
	default:
		return errors.New("its compression is unknown")
	}
	_, err := io.CopyN(w, plain, s.size)
	return err
}

// fill returns the batch, given Arrow's reading of it without rows. Like Arrow, it panics on damage.
func (b *largeBatch) fill(empty arrow.Record) Batch {
	columns := make([]arrow.Array, empty.NumCols())
	for i, column := range empty.Columns() {
		columns[i] = array.MakeFromData(b.fillArray(column.Data()))
	}
	if len(b.nodes)+len(b.buffers) > 0 {
		panic("a batch has more buffers than its columns")
	}
	return Batch{array.NewRecord(empty.Schema(), columns, b.rows), b.file.Evict}
}

func (b *largeBatch) fillArray(empty arrow.ArrayData) *array.Data {
	length, nulls := int(b.nodes[0][0]), int(b.nodes[0][1])
	b.nodes = b.nodes[1:]
	storage := empty.DataType()
	if extension, ok := storage.(arrow.ExtensionType); ok {
		storage = extension.StorageType()
	}
	buffers := make([]*memory.Buffer, len(empty.Buffers()))
	for i := range buffers {
		// The first says which values are null. Some types have a place for it, but never store it.
		if id := storage.ID(); i == 0 && (id == arrow.NULL || id == arrow.RUN_END_ENCODED || arrow.IsUnion(id)) {
			continue
		}
		if i > 0 || nulls != 0 {
			buffers[i] = memory.NewBufferBytes(b.buffers[0])
		}
		b.buffers = b.buffers[1:]
	}
	children := make([]arrow.ArrayData, len(empty.Children()))
	for i, child := range empty.Children() {
		children[i] = b.fillArray(child)
	}
	data := array.NewData(empty.DataType(), length, buffers, children, nulls, 0)
	if storage.ID() == arrow.DICTIONARY {
		data.SetDictionary(empty.Dictionary())
	}
	return data
}
