package arrowfile

import flatbuffers "github.com/google/flatbuffers/go"

// The numbers of the fields that are read here, from Arrow's Message.fbs, Schema.fbs and File.fbs.
const (
	messageHeaderType, messageHeader, messageBodyLength = 1, 2, 3
	schemaEndianness, schemaFields, schemaMetadata      = 0, 1, 2
	fieldChildren, fieldMetadata                        = 5, 6
	footerSchema, footerDictionaries, footerBatches     = 1, 2, 3
	dictionaryData                                      = 1
	batchLength, batchNodes, batchBuffers               = 0, 1, 2
	batchCompression, batchVariadicCounts               = 3, 4
	compressionCodec                                    = 0

	schemaMessage, dictionaryMessage, batchMessage = 1, 2, 3

	lz4Codec, zstdCodec = 0, 1

	maxDepth, blockSize, pairSize = 64, 24, 16
)

// table is a part of a message's metadata. room counts the bytes that all of its lists may still stand for.
type table struct {
	flatbuffers.Table
	room *int
}

// inspect returns the size of a message's body, and whether that is compressed. It panics if the
// metadata has a count, for which Arrow would allocate, that its own size cannot bear out.
func inspect(meta []byte) (bodySize int64, compressed bool) {
	message := root(meta)
	switch header := message.child(messageHeader); message.GetByteSlot(slot(messageHeaderType), 0) {
	case schemaMessage:
		header.checkFields(schemaFields, schemaMetadata, 0)
	case dictionaryMessage:
		compressed = header.child(dictionaryData).checkBatch()
	case batchMessage:
		compressed = header.checkBatch()
	}
	return message.GetInt64Slot(slot(messageBodyLength), 0), compressed
}

// readFooter returns the schema in a file's footer as a message, and where its other messages start.
// The schema at the start of the file is of no use, since Polars writes it without its size.
func readFooter(data []byte) (schema []byte, blocks []int64) {
	footer := root(data)
	for _, field := range []int{footerDictionaries, footerBatches} {
		start, count := footer.list(field)
		for i := range count {
			blocks = append(blocks, footer.GetInt64(start+blockSize*i))
		}
	}
	b := flatbuffers.NewBuilder(len(data))
	header := b.CreateByteVector(data) - flatbuffers.SizeUOffsetT - footer.child(footerSchema).Pos
	b.StartObject(messageBodyLength)
	b.PrependUOffsetTSlot(messageHeader, header, 0)
	b.PrependByteSlot(messageHeaderType, schemaMessage, 0)
	b.Finish(b.EndObject())
	return b.FinishedBytes(), blocks
}

func root(data []byte) table {
	return table{flatbuffers.Table{Bytes: data, Pos: flatbuffers.GetUOffsetT(data)}, new(len(data))}
}

func slot(field int) flatbuffers.VOffsetT { return flatbuffers.VOffsetT(4 + 2*field) }

func (t table) offset(field int) flatbuffers.UOffsetT {
	return flatbuffers.UOffsetT(t.Offset(slot(field)))
}

func (t table) at(position flatbuffers.UOffsetT) table {
	t.Pos = t.Indirect(position)
	return t
}

func (t table) child(field int) table { return t.at(t.Pos + t.offset(field)) }

func (t table) spend(count int64) {
	if count < 0 || count > int64(*t.room/4) {
		panic("a list is longer than its message")
	}
	*t.room -= 4 * int(count)
}

// list returns where the items of a field start, and how many it has.
func (t table) list(field int) (start, count flatbuffers.UOffsetT) {
	offset := t.offset(field)
	if offset == 0 {
		return 0, 0
	}
	t.spend(int64(t.VectorLen(offset)))
	return t.Vector(offset), flatbuffers.UOffsetT(t.VectorLen(offset))
}

// pairs returns a list whose items are two numbers each, and the bytes that it is stored in.
func (t table) pairs(field int) (items [][2]int64, stored []byte) {
	start, count := t.list(field)
	for i := range count {
		items = append(items, [2]int64{t.GetInt64(start + pairSize*i), t.GetInt64(start + pairSize*i + 8)})
	}
	return items, t.Bytes[start:][:pairSize*count]
}

// checkFields walks a schema or a field, given the numbers of its lists of fields and of metadata.
func (t table) checkFields(fields, metadata, depth int) {
	if depth > maxDepth {
		panic("its columns nest too deeply")
	}
	t.list(metadata)
	start, count := t.list(fields)
	for i := range count {
		t.at(start+4*i).checkFields(fieldChildren, fieldMetadata, depth+1)
	}
}

func (t table) checkBatch() (compressed bool) {
	start, count := t.list(batchVariadicCounts)
	for i := range count {
		t.spend(t.GetInt64(start + 8*i))
	}
	return t.offset(batchCompression) != 0
}
