package repage

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/thrift/lib/go/thrift"
)

// The kinds of pages, and the numbers of their headers' fields, from parquet.thrift.
const (
	dataPage, dictionaryPage, dataPageV2 = 0, 2, 3

	pageKind, pageUnpackedSize, pageStoredSize, pageChecksum = 1, 2, 3, 4
	pageData, pageDictionary, pageDataV2                     = 5, 7, 8

	// Each of those three structs starts with valueCount, and in the first two valueEncoding follows.
	valueCount, valueEncoding                          = 1, 2
	definitionEncoding, repetitionEncoding             = 3, 4
	v2Nulls, v2Rows, v2Encoding                        = 2, 3, 4
	v2DefinitionBytes, v2RepetitionBytes, v2Compressed = 5, 6, 7
)

// usualHeader is enough bytes for a page's header, unless its statistics are long.
const usualHeader = 128

var errPageSize = errors.New("a page does not fit its column")

// page is one of a column's pages, as its header describes it.
type page struct {
	kind int32
	// stored is its bytes in the file, and size how many they are once unpacked.
	stored *io.SectionReader
	size   int64
	// fields are those of the struct that its kind has in the header.
	fields numbers
	// checksum is the CRC-32 of stored, or nil if the header has none.
	checksum *int32
}

// numbers holds the integers of a struct by their ids. A boolean is -1 if it is false, and 0 if it is true or absent.
type numbers [9]int32

// eachPage reads the headers of a column's pages, and little else. It stops at the first error, its own or each's.
func eachPage(file io.ReaderAt, chunk *metadata.ColumnChunkMetaData, each func(page) error) error {
	start := chunk.DataPageOffset()
	if chunk.HasDictionaryPage() && chunk.DictionaryPageOffset() > 0 {
		start = min(start, chunk.DictionaryPageOffset())
	}
	column := io.NewSectionReader(file, start, chunk.TotalCompressedSize())
	buffered := bufio.NewReaderSize(column, usualHeader)
	protocol := thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: buffered}, nil)
	for values := int64(0); values < chunk.NumValues(); {
		var p page
		header, err := readStruct(protocol, &p)
		if err != nil {
			return err
		}
		at, _ := column.Seek(-int64(buffered.Buffered()), io.SeekCurrent) // It has been there.
		length := int64(header[pageStoredSize])
		p.kind, p.size, p.stored = header[pageKind], int64(header[pageUnpackedSize]), io.NewSectionReader(column, at, length)
		if p.size < 0 || length < 0 || p.fields[valueCount] < 0 {
			return errPageSize
		}
		switch p.kind {
		case dataPage, dataPageV2:
			values += int64(p.fields[valueCount])
			fallthrough
		case dictionaryPage:
			if err := each(p); err != nil {
				return err
			}
		}
		_, _ = column.Seek(length, io.SeekCurrent) // If that is past the end, the next read fails.
		buffered.Reset(column)
	}
	return nil
}

// readStruct reads a page's header if p is set, and puts there its checksum and the fields of the struct for its kind.
// Arrow does not export its own reader of these.
func readStruct(protocol thrift.TProtocol, p *page) (fields numbers, err error) {
	ctx := context.Background()
	if _, err := protocol.ReadStructBegin(ctx); err != nil {
		return fields, err
	}
	for {
		_, kind, id, err := protocol.ReadFieldBegin(ctx)
		switch known := id >= 0 && int(id) < len(fields); {
		case err != nil:
		case kind == thrift.STOP:
			return fields, protocol.ReadStructEnd(ctx)
		case p != nil && kind == thrift.I32 && id == pageChecksum:
			p.checksum = new(int32)
			*p.checksum, err = protocol.ReadI32(ctx)
		case known && kind == thrift.I32:
			fields[id], err = protocol.ReadI32(ctx)
		case known && kind == thrift.BOOL:
			var set bool
			if set, err = protocol.ReadBool(ctx); !set {
				fields[id] = -1
			}
		case p != nil && kind == thrift.STRUCT && (id == pageData || id == pageDictionary || id == pageDataV2):
			p.fields, err = readStruct(protocol, nil)
		default:
			err = protocol.Skip(ctx, kind)
		}
		if err != nil {
			return fields, err
		}
	}
}
