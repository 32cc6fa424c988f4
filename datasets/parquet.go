package datasets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/apache/arrow/go/v15/parquet/pqarrow"

	"github.com/reprise/reprise/internal/textfile"
)

// maxParquetBytes bounds a Parquet file's rows once they are unpacked.
const maxParquetBytes = 4 << 30

func isParquet(path string) bool {
	f, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = f.Close() }()
	magic := make([]byte, 4)
	_, err = io.ReadFull(f, magic)
	return err == nil && string(magic) == "PAR1"
}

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
		return errors.New("the file is empty: it has no rows")
	}
	var size int64
	for g := range source.NumRowGroups() {
		group := source.MetaData().RowGroup(g)
		for c := range group.NumColumns() {
			chunk, err := group.ColumnChunk(c)
			if err != nil {
				return err
			}
			if size += max(chunk.TotalUncompressedSize(), chunk.TotalCompressedSize()); size > maxParquetBytes {
				return errParquetSize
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

var errParquetSize = fmt.Errorf("the rows are larger than the limit of %d MiB", maxParquetBytes>>20)

// tableRows reads the columns itself, on this goroutine. Arrow's record reader reports a damaged page
// as the end of the file, and its table reader panics where we cannot recover.
func tableRows(ctx context.Context, table *pqarrow.FileReader, each func(textfile.Row) error) error {
	source := table.ParquetReader()
	number, size := 0, 0
	for g := range source.NumRowGroups() {
		count := source.MetaData().RowGroup(g).NumRows()
		if count == 0 {
			continue
		}
		var rows []map[string]any
		for i, field := range table.Manifest.Fields {
			values, err := columnValues(ctx, table.RowGroup(g).Column(i), count)
			if err != nil {
				return fmt.Errorf("column %q is damaged: %w", field.Field.Name, err)
			}
			for r, value := range values {
				if r == len(rows) {
					rows = append(rows, map[string]any{})
				}
				rows[r][field.Field.Name] = value
			}
		}
		for _, row := range rows {
			number++
			object, err := json.Marshal(row)
			if size += len(object); size > maxParquetBytes {
				return errParquetSize
			}
			if err == nil {
				err = each(textfile.Row{Line: number, JSON: object})
			}
			if err != nil {
				return fmt.Errorf("row %d: %w", number, err)
			}
		}
	}
	return nil
}

func columnValues(ctx context.Context, reader pqarrow.ColumnChunkReader, count int64) ([]any, error) {
	column, err := reader.Read(ctx)
	if err != nil {
		return nil, err
	}
	if int64(column.Len()) != count {
		return nil, fmt.Errorf("%d of %d rows can be read", column.Len(), count)
	}
	var values []any
	for _, chunk := range column.Chunks() {
		for i := range chunk.Len() {
			values = append(values, cell(chunk, i))
		}
	}
	return values, nil
}

// cell returns a value in a form that marshals to the JSON that the same row would have as text.
func cell(column arrow.Array, i int) any {
	if column.IsNull(i) {
		return nil
	}
	switch c := column.(type) {
	case *array.Map:
		object := map[string]any{}
		for at, end := c.ValueOffsets(i); at < end; at++ {
			object[fmt.Sprint(cell(c.Keys(), int(at)))] = cell(c.Items(), int(at))
		}
		return object
	case array.ListLike:
		list := []any{}
		for at, end := c.ValueOffsets(i); at < end; at++ {
			list = append(list, cell(c.ListValues(), int(at)))
		}
		return list
	case *array.Struct:
		object := map[string]any{}
		for n, field := range c.DataType().(*arrow.StructType).Fields() {
			object[field.Name] = cell(c.Field(n), i)
		}
		return object
	case *array.Dictionary:
		return cell(c.Dictionary(), c.GetValueIndex(i))
	case *array.Binary:
		if value := c.Value(i); utf8.Valid(value) {
			return string(value)
		}
	case *array.Float32:
		return number(float64(c.Value(i)), 32)
	case *array.Float64:
		return number(c.Value(i), 64)
	}
	return column.GetOneForMarshal(i)
}

func number(value float64, bits int) any {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	}
	return json.Number(strconv.FormatFloat(value, 'f', -1, bits))
}
