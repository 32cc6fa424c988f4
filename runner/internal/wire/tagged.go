package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"reflect"
	"sync"
)

// The host may send a request in the compact form too, and the guest then answers in it. That spares a clone the
// pages of encoding/json. The form numbers the fields, and the guest may be another build. So such a message starts
// with a tag: a zero, with which no JSON starts, and a checksum of the layout of Request and Response.

// ErrOtherLayout is the error for a compact message from another build, which has to send it again as JSON.
var ErrOtherLayout = errors.New("reprise and reprise-guest lay messages out differently")

var layoutTag = sync.OnceValue(func() []byte {
	sum := crc32.NewIEEE()
	describe(sum, reflect.TypeFor[Request]())
	describe(sum, reflect.TypeFor[Response]())
	return sum.Sum([]byte{0})
})

// describe writes all that the compact form of a type depends on.
func describe(w io.Writer, t reflect.Type) {
	_, _ = fmt.Fprint(w, t.Kind(), "(") // A checksum takes every write.
	switch t.Kind() {
	case reflect.Struct:
		for field := range t.Fields() {
			_, _ = fmt.Fprint(w, field.Name, " ")
			describe(w, field.Type)
		}
	case reflect.Map:
		describe(w, t.Key())
		describe(w, t.Elem())
	case reflect.Pointer, reflect.Slice:
		describe(w, t.Elem())
	}
	_, _ = fmt.Fprint(w, ")")
}

// SendTagged is Send for a Request or a Response in the compact form.
func SendTagged(w io.Writer, v any) error {
	body := appendValue(bytes.Clone(layoutTag()), reflect.ValueOf(v))
	if len(body) > MaxMessage {
		return tooLarge(len(body), MaxMessage)
	}
	return writeChunk(w, body)
}

// ReceiveTagged reads what Send or SendTagged wrote into a zero value, refusing more than limit bytes.
// It reports whether the message had the compact form.
func ReceiveTagged(r io.Reader, v any, limit int) (compact bool, err error) {
	body, err := readMessage(r, limit)
	if err != nil {
		return false, err
	}
	if !bytes.HasPrefix(body, []byte{0}) {
		return false, json.Unmarshal(body, v)
	}
	if body, ok := bytes.CutPrefix(body, layoutTag()); ok {
		return true, decodeCompact(body, v)
	}
	return false, ErrOtherLayout
}
