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

	pageKind, pageUnpackedSize, pageStoredSize = 1, 2, 3
	pageData, pageDictionary, pageDataV2       = 5, 7, 8

	// Each of those three structs starts with valueCount, and in the first two valueEncoding follows.
	valueCount, valueEncoding                          = 1, 2
	definitionEncoding, repetitionEncoding             = 3, 4
	v2Nulls, v2Rows, v2Encoding                        = 2, 3, 4
	v2DefinitionBytes, v2RepetitionBytes, v2Compressed = 5, 6, 7
)

// page is one of a column's pages, as its header describes it.
type page struct {
	kind int32
	// stored is its bytes in the file, and size how many they are once unpacked.
	stored *io.SectionReader
	size   int64
	// fields are those of the struct that its kind has in the header.
	fields numbers
}

// numbers holds the integers of a struct by their ids. A boolean is -1 if it is false, and 0 if it is true or absent.
type numbers [9]int32

// listPages reads the headers of a column's pages.
func listPages(file io.ReaderAt, chunk *metadata.ColumnChunkMetaData) (pages []page, _ error) {
	start := chunk.DataPageOffset()
	if chunk.HasDictionaryPage() && chunk.DictionaryPageOffset() > 0 {
		start = min(start, chunk.DictionaryPageOffset())
	}
	column, room := io.NewSectionReader(file, start, chunk.TotalCompressedSize()), chunk.TotalUncompressedSize()
	buffered := bufio.NewReader(column)
	protocol := thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: buffered}, nil)
	for values := int64(0); values < chunk.NumValues(); {
		var p page
		header, err := readStruct(protocol, &p.fields)
		if err != nil {
			return nil, err
		}
		at, _ := column.Seek(-int64(buffered.Buffered()), io.SeekCurrent) // It has been there.
		length := int64(header[pageStoredSize])
		p.kind, p.size, p.stored = header[pageKind], int64(header[pageUnpackedSize]), io.NewSectionReader(column, at, length)
		if room -= p.size; p.size < 0 || room < 0 || length < 0 || p.fields[valueCount] < 0 {
			return nil, errors.New("a page does not fit its column")
		}
		switch p.kind {
		case dataPage, dataPageV2:
			values += int64(p.fields[valueCount])
			fallthrough
		case dictionaryPage:
			pages = append(pages, p)
		}
		_, _ = column.Seek(length, io.SeekCurrent) // If that is past the end, the next read fails.
		buffered.Reset(column)
	}
	return pages, nil
}

// readStruct reads a page's header if inner is set, and puts there the fields of the struct for its kind.
// Arrow does not export its own reader of these.
func readStruct(protocol thrift.TProtocol, inner *numbers) (fields numbers, err error) {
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
		case known && kind == thrift.I32:
			fields[id], err = protocol.ReadI32(ctx)
		case known && kind == thrift.BOOL:
			var set bool
			if set, err = protocol.ReadBool(ctx); !set {
				fields[id] = -1
			}
		case inner != nil && kind == thrift.STRUCT && (id == pageData || id == pageDictionary || id == pageDataV2):
			*inner, err = readStruct(protocol, nil)
		default:
			err = protocol.Skip(ctx, kind)
		}
		if err != nil {
			return fields, err
		}
	}
}
