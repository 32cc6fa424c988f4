package datasets

import (
	"context"
	"fmt"
	"os"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/internal/textfile"
)

// parquetRows calls each for every row. A row's Line is its number, from 1.
func parquetRows(ctx context.Context, path string, each func(textfile.Row) error) (err error) {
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
	source, err := file.NewParquetReader(f)
	if err != nil {
		return fmt.Errorf("the Parquet file is damaged or cut off: %w", err)
	}
	if err := checkParquet(source); err != nil {
		return err
	}
	// Parquet's own schema is enough, and Arrow allocates without limit when its copy here is damaged.
	source.MetaData().FileMetaData.KeyValueMetadata = nil
	table, err := pqarrow.NewFileReader(source, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
	if err != nil {
		return fmt.Errorf("the Parquet schema cannot be read: %w", err)
	}
	return tableRows(ctx, table, each)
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
func tableRows(ctx context.Context, table *pqarrow.FileReader, each func(textfile.Row) error) error {
	source := table.ParquetReader()
	rows := rowWriter{each: each}
	for g := range source.NumRowGroups() {
		count := source.MetaData().RowGroup(g).NumRows()
		if count == 0 {
			continue
		}
		var fields []arrow.Field
		var columns []arrow.Array
		for i, field := range table.Manifest.Fields {
			column, err := readColumn(ctx, table.RowGroup(g).Column(i), count)
			if err != nil {
				return fmt.Errorf("column %q is damaged: %w", field.Field.Name, err)
			}
			fields, columns = append(fields, *field.Field), append(columns, column)
		}
		if err := rows.write(fields, columns, count); err != nil {
			return err
		}
	}
	return nil
}

func readColumn(ctx context.Context, reader pqarrow.ColumnChunkReader, count int64) (arrow.Array, error) {
	column, err := reader.Read(ctx)
	switch {
	case err != nil:
		return nil, err
	case int64(column.Len()) != count:
		return nil, fmt.Errorf("%d of %d rows can be read", column.Len(), count)
	case len(column.Chunks()) == 1:
		return column.Chunk(0), nil
	}
	return array.Concatenate(column.Chunks(), memory.DefaultAllocator)
}
