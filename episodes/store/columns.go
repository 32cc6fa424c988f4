package store

import (
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"

	"github.com/reprise/reprise/episodes"
)

// The named text columns hold null in place of the empty string.
var (
	episodesTable = newTable[episodes.Row]("episodes", "task_digest", "format", "agent", "settings", "error", "snapshot", "parent_episode_id")
	stepsTable    = newTable[episodes.Step]("steps", "stage", "agent", "thread", "model", "prompt", "reasoning", "finish_reason", "tool_call_id", "tool", "arguments", "snapshot")
	eventsTable   = newTable[episodes.Event]("events", "target", "decision")
)

// table maps a struct to Parquet: field i is column i, under its JSON name.
type table[T any] struct {
	name   string
	schema *arrow.Schema
}

func newTable[T any](name string, optional ...string) table[T] {
	var fields []arrow.Field
	for field := range reflect.TypeFor[T]().Fields() {
		column, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		kind, nullable := arrowType(field.Type)
		fields = append(fields, arrow.Field{Name: column, Type: kind, Nullable: nullable || slices.Contains(optional, column)})
	}
	return table[T]{name, arrow.NewSchema(fields, nil)}
}

func (t table[T]) key(file string) string { return t.name + "/" + file }

func arrowType(t reflect.Type) (kind arrow.DataType, nullable bool) {
	switch t.Kind() {
	case reflect.String:
		return arrow.BinaryTypes.String, false
	case reflect.Bool:
		return arrow.FixedWidthTypes.Boolean, false
	case reflect.Int32:
		return arrow.PrimitiveTypes.Int32, false
	case reflect.Int, reflect.Int64:
		return arrow.PrimitiveTypes.Int64, false
	case reflect.Float64:
		return arrow.PrimitiveTypes.Float64, false
	case reflect.Pointer:
		kind, _ = arrowType(t.Elem())
		return kind, true
	case reflect.Slice:
		kind, _ = arrowType(t.Elem())
		return arrow.ListOf(kind), true
	case reflect.Map:
		kind, _ = arrowType(t.Elem())
		return arrow.MapOf(arrow.BinaryTypes.String, kind), true
	}
	if t != reflect.TypeFor[time.Time]() {
		panic("store: no column type for " + t.String())
	}
	return &arrow.TimestampType{Unit: arrow.Microsecond, TimeZone: "UTC"}, true
}

// appendValue adds a field to its column. Text is valid UTF-8, having been through the journal's JSON.
func appendValue(builder array.Builder, v reflect.Value) {
	v = reflect.Indirect(v)
	switch b := builder.(type) {
	case *array.StringBuilder:
		b.Append(v.String())
	case *array.BooleanBuilder:
		b.Append(v.Bool())
	case *array.Int32Builder:
		b.Append(int32(v.Int()))
	case *array.Int64Builder:
		b.Append(v.Int())
	case *array.Float64Builder:
		b.Append(v.Float())
	case *array.TimestampBuilder:
		b.Append(arrow.Timestamp(v.Addr().Interface().(*time.Time).UnixMicro()))
	case *array.ListBuilder:
		b.Append(true)
		if ids, ok := b.ValueBuilder().(*array.Int32Builder); ok {
			ids.AppendValues(v.Interface().([]int32), nil)
			return
		}
		for i := range v.Len() {
			appendValue(b.ValueBuilder(), v.Index(i))
		}
	case *array.MapBuilder:
		b.Append(true)
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		for _, key := range keys {
			appendValue(b.KeyBuilder(), key)
			appendValue(b.ItemBuilder(), v.MapIndex(key))
		}
	}
}

// setValue fills a field from row i of its column, sharing no memory with it.
func setValue(v reflect.Value, column arrow.Array, i int) {
	if column.IsNull(i) {
		return
	}
	if v.Kind() == reflect.Pointer {
		v.Set(reflect.New(v.Type().Elem()))
		v = v.Elem()
	}
	switch c := column.(type) {
	case *array.String:
		v.SetString(strings.Clone(c.Value(i)))
	case *array.Boolean:
		v.SetBool(c.Value(i))
	case *array.Int32:
		v.SetInt(int64(c.Value(i)))
	case *array.Int64:
		v.SetInt(c.Value(i))
	case *array.Float64:
		v.SetFloat(c.Value(i))
	case *array.Timestamp:
		*v.Addr().Interface().(*time.Time) = time.UnixMicro(int64(c.Value(i))).UTC()
	case *array.List:
		start, end := c.ValueOffsets(i)
		v.Set(reflect.MakeSlice(v.Type(), int(end-start), int(end-start)))
		for j := range v.Len() {
			setValue(v.Index(j), c.ListValues(), int(start)+j)
		}
	case *array.Map:
		start, end := c.ValueOffsets(i)
		if start < end { // An empty map stays nil.
			v.Set(reflect.MakeMapWithSize(v.Type(), int(end-start)))
		}
		key, item := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		for j := int(start); j < int(end); j++ {
			setValue(key, c.Keys(), j)
			setValue(item, c.Items(), j)
			v.SetMapIndex(key, item)
		}
	}
}
