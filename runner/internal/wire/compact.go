package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"reflect"
)

// The compact form of a message is for two processes of one program: the guest and a cell. encoding/json
// prepares each type at its first use, which would be a large part of a short-lived cell's work.
//
// A struct is its fields that are not zero, each after its number from 1, and then a 0. A string, slice
// or map is its length and its elements, a pointer is what it points to, and a number is a varint.

var errMalformed = errors.New("the message is malformed")

// SendCompact is Send in the compact form. v is a struct, or points to one.
func SendCompact(w io.Writer, v any) error {
	frame := appendValue(make([]byte, 4, 256), reflect.ValueOf(v))
	if len(frame)-4 > MaxMessage {
		return tooLarge(len(frame)-4, MaxMessage)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	_, err := w.Write(frame)
	return err
}

// ReceiveCompact reads what SendCompact wrote into a zero value, refusing more than limit bytes.
func ReceiveCompact(r io.Reader, v any, limit int) error {
	body, err := readMessage(r, limit)
	if err != nil {
		return err
	}
	return decodeCompact(body, v)
}

func decodeCompact(body []byte, v any) error {
	d := decoder{rest: body}
	if d.value(reflect.ValueOf(v).Elem()); d.malformed || len(d.rest) > 0 {
		return errMalformed
	}
	return nil
}

func appendValue(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); !field.IsZero() {
				b = appendValue(binary.AppendUvarint(b, uint64(i+1)), field)
			}
		}
		return append(b, 0)
	case kind == reflect.Pointer:
		return appendValue(b, v.Elem())
	case kind == reflect.String:
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case isBytes(v):
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.Bytes()...)
	case kind == reflect.Slice:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
		return b
	case kind == reflect.Map:
		b = binary.AppendUvarint(b, uint64(v.Len()))
		for entry := v.MapRange(); entry.Next(); {
			b = appendValue(appendValue(b, entry.Key()), entry.Value())
		}
		return b
	case kind == reflect.Bool && v.Bool():
		return append(b, 1)
	case kind == reflect.Bool:
		return append(b, 0)
	case v.CanInt():
		return binary.AppendUvarint(b, uint64(v.Int()))
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	}
	panic(fmt.Sprintf("a %s has no compact form", v.Kind())) // A test sends every field of every message.
}

func isBytes(v reflect.Value) bool {
	return v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8
}

// decoder reads only zeros once it has found its input malformed.
type decoder struct {
	rest      []byte
	malformed bool
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.rest, d.malformed = nil, true
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// upTo reads a number that is at most limit.
func (d *decoder) upTo(limit int) int {
	n := d.number()
	if n > uint64(limit) {
		d.rest, d.malformed = nil, true
		return 0
	}
	return int(n)
}

// length reads a number of elements, each of which takes a byte at least.
func (d *decoder) length() int {
	_, size := binary.Uvarint(d.rest)
	return d.upTo(len(d.rest) - max(size, 0))
}

func (d *decoder) bytes() []byte {
	n := d.length()
	taken := d.rest[:n:n]
	d.rest = d.rest[n:]
	return taken
}

func (d *decoder) value(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.Struct:
		for i := d.upTo(v.NumField()); i > 0; i = d.upTo(v.NumField()) {
			d.value(v.Field(i - 1))
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.value(v.Elem())
	case kind == reflect.String:
		v.SetString(string(d.bytes()))
	case isBytes(v):
		v.SetBytes(d.bytes())
	case kind == reflect.Slice:
		for n := d.length(); n > 0 && !d.malformed; n-- {
			v.Grow(1)
			v.SetLen(v.Len() + 1)
			d.value(v.Index(v.Len() - 1))
		}
	case kind == reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for n := d.length(); n > 0 && !d.malformed; n-- {
			key, element := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			d.value(key)
			d.value(element)
			v.SetMapIndex(key, element)
		}
	case kind == reflect.Bool:
		v.SetBool(d.upTo(1) == 1)
	case v.CanInt():
		v.SetInt(int64(d.number()))
	default:
		v.SetUint(d.number())
	}
}
