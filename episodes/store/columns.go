package store

import (
	"maps"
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
	episodesTable = newTable[episodes.Row]("episodes", "task_digest", "settings", "error", "snapshot", "parent_episode_id")
	stepsTable    = newTable[episodes.Step]("steps", "model", "prompt", "reasoning", "finish_reason", "tool_call_id", "tool", "arguments", "snapshot")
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
		for i := range v.Len() {
			appendValue(b.ValueBuilder(), v.Index(i))
		}
	case *array.MapBuilder:
		b.Append(true)
		switch m := v.Interface().(type) {
		case map[string]string:
			appendMap(b, m, b.ItemBuilder().(*array.StringBuilder).Append)
		case map[string]float64:
			appendMap(b, m, b.ItemBuilder().(*array.Float64Builder).Append)
		}
	}
}

func appendMap[V any](b *array.MapBuilder, m map[string]V, appendItem func(V)) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		b.KeyBuilder().(*array.StringBuilder).Append(key)
		appendItem(m[key])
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
		switch m := v.Addr().Interface().(type) {
		case *map[string]string:
			*m = readMap(c, i, func(j int) string { return strings.Clone(c.Items().(*array.String).Value(j)) })
		case *map[string]float64:
			*m = readMap(c, i, c.Items().(*array.Float64).Value)
		}
	}
}

func readMap[V any](c *array.Map, i int, item func(int) V) map[string]V {
	start, end := c.ValueOffsets(i)
	if start == end {
		return nil
	}
	m := make(map[string]V, end-start)
	for j := int(start); j < int(end); j++ {
		m[strings.Clone(c.Keys().(*array.String).Value(j))] = item(j)
	}
	return m
}
