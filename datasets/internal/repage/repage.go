// Package repage lets Arrow read a Parquet file with large pages in little memory, and verifies the
// checksums of pages, which Arrow ignores.
//
// Arrow holds several copies of a page while it reads it. pyarrow ends one only after 1,024 values,
// however long they are, and DuckDB at 100 MB. So a column of text that has such a page is first written
// again, in small pages, to a temporary file.
package repage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/arrow/go/v15/parquet/schema"

	"github.com/reprise/reprise/internal/spool"
	"github.com/reprise/reprise/internal/textfile"
)

// View is a Parquet file for Arrow to read. Past the file's end it has the copies that the latest call of
// Prepare has made. It must be closed, which leaves the file open.
type View struct {
	*io.SectionReader
	largePage int64
	spoolDir  string
	// copies is nil if there are none.
	copies *spool.File
}

// NewView takes the size in bytes above which a page is large, and a folder for spool.Create.
func NewView(f *os.File, largePage int64, spoolDir string) (*View, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	return &View{SectionReader: io.NewSectionReader(f, 0, info.Size()), largePage: largePage, spoolDir: spoolDir}, nil
}

// ReadAt reads the file or, past its end, the copies.
func (v *View) ReadAt(data []byte, at int64) (int, error) {
	if at < v.Size() || v.copies == nil {
		return v.SectionReader.ReadAt(data, at)
	}
	return v.copies.ReadAt(data, at-v.Size())
}

// Close drops the copies.
func (v *View) Close() {
	if v.copies != nil {
		v.copies.Close()
		v.copies = nil
	}
}

// Prepare copies the columns of a row group that have large pages, and changes the footer to point at the copies.
// The groups that were prepared before can no longer be read. Like Arrow, it panics on some damage.
func (v *View) Prepare(ctx context.Context, footer *metadata.FileMetaData, group int) error {
	v.Close()
	if footer.WriterVersion().LessThan(metadata.Parquet816FixedVersion) { // Its columns' sizes are wrong.
		return nil
	}
	for leaf, entry := range footer.RowGroups[group].Columns {
		chunk, err := footer.RowGroup(group).ColumnChunk(leaf)
		if err != nil {
			return err
		}
		pages := v.pagesIfLarge(chunk)
		if pages == nil {
			continue
		}
		start, err := v.copyColumn(ctx, footer.Schema.Column(leaf), chunk, pages)
		if spool.IsError(err) || ctx.Err() != nil {
			return cmp.Or(ctx.Err(), err)
		} else if err != nil {
			return fmt.Errorf("column %q cannot be read: %w", chunk.PathInSchema(), err)
		}
		about := entry.MetaData
		about.Codec, about.DictionaryPageOffset = 0, nil // 0 is no compression.
		about.DataPageOffset, about.TotalCompressedSize = v.Size()+start, v.copies.Size()-start
	}
	return nil
}

// pagesIfLarge returns nil for a column that is left to Arrow, as is one whose headers it will find damaged.
func (v *View) pagesIfLarge(chunk *metadata.ColumnChunkMetaData) []page {
	if chunk.Type() != parquet.Types.ByteArray || chunk.TotalUncompressedSize() <= v.largePage || chunk.CryptoMetadata() != nil {
		return nil
	}
	var pages []page
	room := chunk.TotalUncompressedSize()
	err := eachPage(v.SectionReader, chunk, func(p page) error {
		if room -= p.size; room < 0 {
			return errPageSize
		}
		pages = append(pages, p)
		return nil
	})
	for _, p := range pages {
		if err == nil && p.size > v.largePage {
			return pages
		}
	}
	return nil
}

// copyColumn returns where in the copies it has put the column.
func (v *View) copyColumn(ctx context.Context, column *schema.Column, chunk *metadata.ColumnChunkMetaData, pages []page) (start int64, err error) {
	if v.copies == nil {
		if v.copies, err = spool.Create(v.spoolDir); err != nil {
			return 0, err
		}
	}
	unpacked, err := spool.Create(v.spoolDir)
	if err != nil {
		return 0, err
	}
	defer unpacked.Close()
	source, err := unpack(ctx, unpacked, pages, chunk.Compression())
	if err != nil {
		return 0, err
	}
	pool := &sync.Pool{New: func() any { return memory.NewResizableBuffer(memory.DefaultAllocator) }}
	reader := file.NewColumnReader(column, source, memory.DefaultAllocator, pool).(*file.ByteArrayColumnChunkReader)
	start, out := v.copies.Size(), &sink{File: v.copies}
	writer, err := newWriter(column, out)
	if err != nil {
		return 0, err
	}
	err = copyValues(ctx, writer, reader, chunk.NumValues(), unpacked.Evict)
	if err == nil {
		err = writer.Close()
	}
	return start, cmp.Or(out.err, err)
}

// sink keeps the first error of a write, since Arrow's writer drops some.
type sink struct {
	*spool.File
	err error
}

func (s *sink) Tell() int64 { return s.Size() }

func (s *sink) Write(data []byte) (n int, _ error) {
	if s.err == nil {
		n, s.err = s.File.Write(data)
	}
	return n, s.err
}

// pageSize is where a page of a copy ends, and how much of a column is read before its memory is given back.
const pageSize = 256 << 10

func newWriter(column *schema.Column, out *sink) (*file.ByteArrayColumnChunkWriter, error) {
	properties := parquet.NewWriterProperties(
		parquet.WithDictionaryDefault(false), parquet.WithStats(false), parquet.WithDataPageSize(pageSize), parquet.WithBatchSize(1))
	about := metadata.NewColumnChunkMetaDataBuilder(properties, column)
	pager, err := file.NewPageWriter(out, compress.Codecs.Uncompressed, 0, about, -1, -1, memory.DefaultAllocator, false, nil, nil)
	if err != nil {
		return nil, err
	}
	return file.NewColumnChunkWriter(about, pager, properties).(*file.ByteArrayColumnChunkWriter), nil
}

// copyValues copies count values, nulls included, with their levels of nesting.
func copyValues(ctx context.Context, writer *file.ByteArrayColumnChunkWriter, reader *file.ByteArrayColumnChunkReader, count int64, evict func()) error {
	const batch = 4 // The start of each value is read at once, and the kernel maps what lies around it.
	values, definitions, repetitions := make([]parquet.ByteArray, batch), make([]int16, batch), make([]int16, batch)
	for size, evicted := int64(0), int64(0); count > 0; {
		levels, present, err := reader.ReadBatch(min(batch, count), values, definitions, repetitions)
		if err = cmp.Or(err, reader.Err(), ctx.Err()); err != nil {
			return err
		}
		if levels == 0 {
			return errors.New("some of its values are missing")
		}
		written, err := writer.WriteBatch(values[:present], definitions[:levels], repetitions[:levels])
		if err != nil {
			return err
		}
		if written != int64(present) {
			return errors.New("its values do not match its nulls")
		}
		for _, value := range values[:present] {
			size += int64(4 + len(value))
		}
		if size > textfile.MaxFile { // A dictionary's value may be used any number of times.
			return fmt.Errorf("it is larger than the limit of %d MiB", textfile.MaxFile>>20)
		}
		if count -= levels; size-evicted >= pageSize {
			evict()
			evicted = size
		}
	}
	return nil
}
