package textfile

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// ReadStored calls read on a file that is an input of a stored run, and so has to open. Earlier releases
// took UTF-16 without a byte order mark, and UTF-32. If read refuses the file for that, it is called again
// with a temporary UTF-8 copy of the same name, which is gone when ReadStored returns.
func ReadStored[T any](ctx context.Context, path string, read func(context.Context, string) (T, error)) (T, error) {
	value, refusal := read(ctx, path)
	if !errors.Is(refusal, errWideText) {
		return value, refusal
	}
	dir, err := os.MkdirTemp("", "reprise-")
	if err != nil {
		return value, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	converted := filepath.Join(dir, filepath.Base(path))
	if err := unpack(path, rowLimits, func(r io.Reader) error { return saveAsUTF8(converted, r) }); err != nil {
		return value, errors.Join(refusal, err)
	}
	return read(ctx, converted)
}

func saveAsUTF8(path string, r io.Reader) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	from := unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	if bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")) || bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")) {
		from = utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM)
	} else if bytes.HasPrefix(data, []byte{0}) {
		from = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	text, _ := from.NewDecoder().Bytes(data) // It fails only for want of the mark that was just seen.
	return os.WriteFile(path, text, 0o600)
}
