package store

import (
	"bytes"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/apache/arrow/go/v15/parquet/pqarrow"
)

// read returns every row of the table's file in a part, with the named columns filled in, or all if none is named.
func (t table[T]) read(ctx context.Context, s *Store, p part, columns ...string) ([]T, error) {
	for _, column := range columns {
		if !t.schema.HasField(column) {
			return nil, fmt.Errorf("the table %s has no column %q", t.name, column)
		}
	}
	rows, err := t.decode(ctx, p.files[t.name], columns)
	return rows, s.named(t.key(p.name), err)
}

func (t table[T]) decode(ctx context.Context, reader *pqarrow.FileReader, columns []string) (rows []T, err error) {
	defer func() {
		// Arrow reports some faults of a file by panicking.
		if fault := recover(); fault != nil {
			rows, err = nil, corrupt("%v", fault)
		}
	}()
	rows = make([]T, reader.ParquetReader().NumRows())
	if len(rows) == 0 {
		return nil, nil
	}
	// Columns go by name, so that a file from before or after a column was added still reads.
	for i, stored := range reader.Manifest.Fields {
		name := stored.Field.Name
		fields := t.schema.FieldIndices(name)
		if len(fields) == 0 || len(columns) > 0 && !slices.Contains(columns, name) {
			continue
		}
		if err := readColumn(ctx, reader, i, reflect.ValueOf(rows), fields[0]); err != nil {
			return nil, corrupt("column %s: %v", name, err)
		}
	}
	return rows, nil
}

// openParquet verifies a file before any of it is parsed. It overwrites the checksum in data.
func openParquet(data []byte) (*pqarrow.FileReader, error) {
	digits := checksumDigits(data)
	if digits == nil {
		return nil, corrupt("it is cut off, or Reprise did not write it")
	}
	stored := string(digits)
	copy(digits, blankChecksum)
	if checksum(data) != stored {
		return nil, corrupt("its checksum does not match")
	}
	reader, err := file.NewParquetReader(bytes.NewReader(data))
	if err != nil {
		return nil, corrupt("%v", err)
	}
	version := 0
	if text := reader.MetaData().KeyValueMetadata().FindValue(versionKey); text != nil {
		version, _ = strconv.Atoi(*text)
	}
	if version < 1 {
		return nil, corrupt("it has no format version")
	}
	if err := checkVersion(version, tableVersion); err != nil {
		return nil, err
	}
	return pqarrow.NewFileReader(reader, pqarrow.ArrowReadProperties{}, memory.DefaultAllocator)
}

// readColumn copies one stored column into one field of every row.
func readColumn(ctx context.Context, reader *pqarrow.FileReader, stored int, rows reflect.Value, field int) error {
	column, err := reader.GetColumn(ctx, stored)
	if err != nil {
		return err
	}
	defer column.Release()
	values, err := column.NextBatch(int64(rows.Len()))
	if err != nil {
		return err
	}
	defer values.Release()
	if values.Len() != rows.Len() {
		return fmt.Errorf("%d of %d rows are readable", values.Len(), rows.Len())
	}
	row := 0
	for _, chunk := range values.Chunks() {
		for i := range chunk.Len() {
			setValue(rows.Index(row).Field(field), chunk, i)
			row++
		}
	}
	return nil
}
