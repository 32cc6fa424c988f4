package repage

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/file"

	"github.com/reprise/reprise/internal/spool"
)

// unpack writes the pages' bytes to an empty file, and returns a reader of them that is valid until that is closed.
func unpack(ctx context.Context, out *spool.File, pages []page, compression compress.Compression) (file.PageReader, error) {
	for _, p := range pages {
		end := out.Size() + p.size
		if err := cmp.Or(ctx.Err(), p.unpack(out, compression)); err != nil {
			return nil, err
		}
		if out.Size() != end {
			return nil, errors.New("a page is not of the size that its header gives")
		}
	}
	data, err := out.Map()
	return &mappedPages{pages: pages, data: data}, err
}

func (p page) unpack(out *spool.File, compression compress.Compression) error {
	size := p.size
	if p.kind == dataPageV2 { // Its levels are never compressed, and its values need not be.
		levels := int64(p.fields[v2DefinitionBytes]) + int64(p.fields[v2RepetitionBytes])
		if _, err := io.CopyN(out, p.stored, levels); err != nil {
			return err
		}
		if size -= levels; p.fields[v2Compressed] < 0 {
			compression = compress.Codecs.Uncompressed
		}
	}
	codec, err := compress.GetCodec(compression)
	if err != nil || size <= 0 {
		return err
	}
	if compression == compress.Codecs.Snappy {
		return unsnappy(out, bufio.NewReaderSize(p.stored, snappyWindow), size)
	}
	plain := codec.NewReader(p.stored)
	defer func() { _ = plain.Close() }()
	_, err = io.Copy(out, io.LimitReader(plain, size+1)) // A checksum is read only at the end.
	return err
}

// mappedPages is the file.PageReader of unpacked pages. data starts with the bytes of the first of pages.
type mappedPages struct {
	pages   []page
	data    []byte
	current file.Page
}

func (m *mappedPages) Next() bool {
	if len(m.pages) == 0 {
		return false
	}
	p := m.pages[0]
	f, size, buffer := p.fields, int32(p.size), memory.NewBufferBytes(m.data[:p.size:p.size])
	m.pages, m.data = m.pages[1:], m.data[p.size:]
	encoding := func(field int) parquet.Encoding { return parquet.Encoding(f[field]) }
	switch p.kind {
	case dictionaryPage:
		m.current = file.NewDictionaryPage(buffer, f[valueCount], encoding(valueEncoding))
	case dataPage:
		m.current = file.NewDataPageV1(buffer, f[valueCount], encoding(valueEncoding), encoding(definitionEncoding), encoding(repetitionEncoding), size)
	default:
		m.current = file.NewDataPageV2(buffer, f[valueCount], f[v2Nulls], f[v2Rows], encoding(v2Encoding), f[v2DefinitionBytes], f[v2RepetitionBytes], size, false)
	}
	return true
}

func (m *mappedPages) Page() file.Page { return m.current }
func (m *mappedPages) Err() error      { return nil }

// A column's reader calls neither of these.
func (m *mappedPages) SetMaxPageHeaderSize(int) {}
func (m *mappedPages) Reset(parquet.BufferedReader, int64, compress.Compression, *file.CryptoContext) {
}
