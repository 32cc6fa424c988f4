package datasets

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/reprise/reprise/internal/textfile"
)

// maxBatch bounds an Arrow record batch and a Parquet row group, either of which may have to be unpacked whole.
const maxBatch = 4 << 30

// spill says that an Arrow record batch or a Parquet page of more bytes than above is unpacked into a temporary file in dir.
type spill struct {
	above int64
	dir   string
}

// spillAbove is well over the 1 MiB at which writers try to end a page.
const spillAbove = 4 << 20

var errBatchSize = fmt.Errorf("a group of rows is larger than the limit of %d MiB; write the file in smaller groups", maxBatch>>20)

// rowWriter turns the columns of a Parquet or Arrow file into rows of JSON. Like Arrow, it panics on damaged columns.
type rowWriter struct {
	each func(textfile.Row) error
	// evict, if set, is called whenever another sliceBytes of rows have been written.
	evict func()
	// number counts the rows so far, and size their bytes. room is what the latest row may still take.
	number, size, room int
}

// write calls each for the rows of one batch. A row's Line is its number in the file, from 1.
func (w *rowWriter) write(fields []arrow.Field, columns []arrow.Array, count int64) error {
	for i := range int(count) {
		w.number, w.room = w.number+1, textfile.MaxRow
		row := make(map[string]any, len(fields))
		for c, field := range fields {
			row[field.Name] = w.cell(columns[c], i)
		}
		if w.room < 0 {
			return fmt.Errorf("row %d is larger than the limit of %d MiB", w.number, textfile.MaxRow>>20)
		}
		object, err := json.Marshal(row)
		if w.size += len(object); w.size > textfile.MaxFile {
			return fmt.Errorf("the rows are larger than the limit of %d MiB", textfile.MaxFile>>20)
		}
		if w.evict != nil && w.size%sliceBytes < len(object) {
			w.evict()
		}
		if err == nil {
			err = w.each(textfile.Row{Line: w.number, JSON: object})
		}
		if err != nil {
			return fmt.Errorf("row %d: %w", w.number, err)
		}
	}
	return nil
}

// cell returns a value in a form that marshals to the JSON that the same row would have as text.
func (w *rowWriter) cell(column arrow.Array, i int) any {
	const valueSize = 16
	if i < 0 || i >= column.Len() {
		panic("a value lies outside its column")
	}
	if w.room -= valueSize; w.room < 0 || column.IsNull(i) {
		return nil
	}
	switch c := column.(type) {
	case *array.Map:
		object := map[string]any{}
		for at, end := c.ValueOffsets(i); at < end && w.room >= 0; at++ {
			object[fmt.Sprint(w.cell(c.Keys(), int(at)))] = w.cell(c.Items(), int(at))
		}
		return object
	case array.ListLike:
		list := []any{}
		for at, end := c.ValueOffsets(i); at < end && w.room >= 0; at++ {
			list = append(list, w.cell(c.ListValues(), int(at)))
		}
		return list
	case *array.Struct:
		object := map[string]any{}
		for n := range c.NumField() {
			object[c.DataType().(*arrow.StructType).Field(n).Name] = w.cell(c.Field(n), i)
		}
		return object
	case *array.Dictionary:
		return w.cell(c.Dictionary(), c.GetValueIndex(i))
	case interface{ Value(int) string }:
		w.room -= len(c.Value(i))
		return c.Value(i)
	case interface{ Value(int) []byte }:
		if w.room -= len(c.Value(i)); utf8.Valid(c.Value(i)) {
			return string(c.Value(i))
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
