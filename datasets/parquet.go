package datasets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/datasets/internal/repage"
	"github.com/reprise/reprise/internal/textfile"
)

// parquetRows calls each for every row. A row's Line is its number, from 1.
// verify has the pages' checksums verified first.
func parquetRows(ctx context.Context, path string, spill spill, verify bool, each func(textfile.Row) error) (err error) {
	defer func() {
		// Arrow panics on some damaged pages.
		if p := recover(); p != nil {
			err = fmt.Errorf("the Parquet file is damaged: %v", p)
		}
		if err != nil {
			err = pathError(path, err)
		}
	}()
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	view, err := repage.NewView(f, spill.above, spill.dir)
	if err != nil {
		return err
	}
	defer view.Close()
	source, err := file.NewParquetReader(view, file.WithReadProps(pageByPage()))
	if err != nil {
		return fmt.Errorf("the Parquet file is damaged or cut off: %w", err)
	}
	if err := checkParquet(source); err != nil {
		return err
	}
	if verify {
		if err := repage.Verify(ctx, f, source.MetaData()); err != nil {
			return err
		}
	}
	// Parquet's own schema is enough, and Arrow allocates without limit when its copy here is damaged.
	source.MetaData().FileMetaData.KeyValueMetadata = nil
	table, err := pqarrow.NewFileReader(source, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		return fmt.Errorf("the Parquet schema cannot be read: %w", err)
	}
	return tableRows(ctx, table, view, each)
}

// pageByPage has a column read from its file as it is decoded, and not all of a row group's first.
func pageByPage() *parquet.ReaderProperties {
	properties := parquet.NewReaderProperties(memory.DefaultAllocator)
	properties.BufferedStreamEnabled = true
	return properties
}

// checkParquet refuses, from its footer, a file that is too large or that Arrow would misread.
func checkParquet(source *file.Reader) error {
	if source.NumRows() <= 0 {
		return textfile.ErrEmpty
	}
	for g := range source.NumRowGroups() {
		var size int64
		group := source.MetaData().RowGroup(g)
		for c := range group.NumColumns() {
			chunk, err := group.ColumnChunk(c)
			if err != nil {
				return err
			}
			if size += max(chunk.TotalUncompressedSize(), chunk.TotalCompressedSize()); size > maxBatch {
				return errBatchSize
			}
			if _, err := compress.GetCodec(chunk.Compression()); err != nil && group.NumRows() > 0 {
				name := strings.Replace(chunk.Compression().String(), "<UNSET>", fmt.Sprintf("codec %d", chunk.Compression()), 1)
				return fmt.Errorf("column %q is compressed with %s, which is not supported; "+
					"write the file with snappy, zstd, gzip or brotli", chunk.PathInSchema(), name)
			}
			for _, encoding := range chunk.Encodings() {
				switch encoding {
				case parquet.Encodings.Plain, parquet.Encodings.PlainDict, parquet.Encodings.RLEDict,
					parquet.Encodings.RLE, parquet.Encodings.BitPacked:
				default:
					return fmt.Errorf("column %q has the encoding %s, which is not supported; "+
						"write the file with pyarrow's defaults or DuckDB's PARQUET_VERSION V1, or as JSON Lines", chunk.PathInSchema(), encoding)
				}
			}
		}
	}
	return nil
}

// tableRows reads the columns itself, on this goroutine. Arrow's record reader reports a damaged page
// as the end of the file, and its table reader panics where we cannot recover.
func tableRows(ctx context.Context, table *pqarrow.FileReader, view *repage.View, each func(textfile.Row) error) error {
	rows := rowWriter{each: each}
	for g := range table.ParquetReader().NumRowGroups() {
		if err := view.Prepare(ctx, table.ParquetReader().MetaData(), g); err != nil {
			return err
		}
		if err := groupRows(ctx, table, g, &rows); err != nil {
			return err
		}
	}
	return nil
}

// A row group is decoded in slices of about sliceBytes, and of at most sliceRows.
const sliceBytes, sliceRows = 1 << 20, 1024

func groupRows(ctx context.Context, table *pqarrow.FileReader, group int, rows *rowWriter) error {
	about := table.ParquetReader().MetaData().RowGroup(group)
	if about.NumRows() < 0 {
		return fmt.Errorf("the Parquet file is damaged: a group has %d rows", about.NumRows())
	} else if about.NumRows() == 0 {
		return nil
	}
	leaves := map[int]bool{}
	for leaf := range about.NumColumns() {
		leaves[leaf] = true
	}
	fields, readers := make([]arrow.Field, len(table.Manifest.Fields)), make([]*pqarrow.ColumnReader, len(table.Manifest.Fields))
	for i, field := range table.Manifest.Fields {
		reader, err := table.GetFieldReader(ctx, i, leaves, []int{group})
		if err == nil {
			err = tryStructs(ctx, table.ParquetReader(), group, field, false)
		}
		if err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("column %q is damaged: %w", field.Field.Name, err))
		}
		fields[i], readers[i] = *field.Field, reader
	}
	columns := make([]arrow.Array, len(fields))
	for left, count := about.NumRows(), int64(1); left > 0; {
		for i, reader := range readers {
			var err error
			if columns[i], err = readColumn(reader, count); err != nil {
				return fmt.Errorf("column %q is damaged: %w", fields[i].Name, err)
			}
		}
		before := rows.size
		if err := rows.write(fields, columns, count); err != nil {
			return err
		}
		left -= count
		count = min(max(count*sliceBytes/int64(rows.size-before), 1), 2*count, sliceRows, left)
	}
	return nil
}

// tryStructs decodes the leaves of a column that lie in a struct, and drops their values. Arrow reads those
// on goroutines of its own, where a panic over a damaged page would end the process.
func tryStructs(ctx context.Context, source *file.Reader, group int, field pqarrow.SchemaField, inStruct bool) error {
	for _, child := range field.Children {
		if err := tryStructs(ctx, source, group, child, inStruct || field.Field.Type.ID() == arrow.STRUCT); err != nil {
			return err
		}
	}
	if !inStruct || len(field.Children) > 0 {
		return nil
	}
	pages, err := source.RowGroup(group).GetColumnPageReader(field.ColIndex)
	if err != nil {
		return err
	}
	leaf := file.NewRecordReader(source.MetaData().Schema.Column(field.ColIndex), field.LevelInfo, field.Field.Type, memory.DefaultAllocator, source.BufferPool())
	defer leaf.Release()
	leaf.SetPageReader(pages)
	for read := int64(1); read > 0 && err == nil; err = cmp.Or(err, ctx.Err()) {
		const rows = 8 // They may be long.
		leaf.Reset()
		if err = leaf.Reserve(rows); err == nil {
			read, err = leaf.ReadRecords(rows)
		}
		if texts, ok := leaf.(file.BinaryRecordReader); ok { // Reset leaves them.
			texts.GetBuilderChunks()
		}
	}
	return err
}

func readColumn(reader *pqarrow.ColumnReader, count int64) (arrow.Array, error) {
	column, err := reader.NextBatch(count)
	switch {
	case err != nil:
		return nil, err
	case int64(column.Len()) != count:
		return nil, errors.New("not all of its rows can be read")
	case len(column.Chunks()) == 1:
		return column.Chunk(0), nil
	}
	return array.Concatenate(column.Chunks(), memory.DefaultAllocator)
}
