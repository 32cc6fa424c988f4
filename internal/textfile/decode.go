// Package textfile is the one place that decodes users' text files: their compression, their
// encoding, and their rows as JSON Lines, a JSON array or a delimited table.
package textfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// limits bounds what a file can make us read. Sizes are in bytes, after decompression.
type limits struct {
	file, row int64
	// A file may grow to ratio times its compressed size, or to grace if that is more.
	ratio, grace int64
}

var (
	rowLimits  = limits{file: 4 << 30, row: 128 << 20, ratio: 200, grace: 256 << 20}
	textLimits = limits{file: 16 << 20, ratio: 200, grace: 16 << 20}

	errEncoding = errors.New("the text is not UTF-8 or UTF-16; save the file as UTF-8")
)

// Decode returns data as UTF-8 without its byte order mark, which may be that of UTF-8 or UTF-16. Data
// that has no mark comes back unchanged, valid or not. Use it for text that is already in memory, such as
// a reward file.
func Decode(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // These decoders never fail.
	return text
}

// ReadAll returns a file of up to 16 MiB as UTF-8, decompressed, with no byte order mark and with
// LF for CRLF. Its errors name the file.
func ReadAll(path string) ([]byte, error) {
	var text []byte
	err := decode(path, textLimits, func(r *bufio.Reader) (err error) {
		if text, err = io.ReadAll(r); err != nil {
			return err
		}
		line := 0
		for content := range bytes.Lines(text) {
			if line++; !utf8.Valid(content) {
				return &lineError{line, errEncoding}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), nil
}

// Copy writes a file's text to w, decompressed and as UTF-8. Its errors name the file.
func Copy(w io.Writer, path string) error {
	return decode(path, rowLimits, func(r *bufio.Reader) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// lineError is a fault at a known line.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return fmt.Sprintf("%d: %v", e.line, e.err) }
func (e *lineError) Unwrap() error { return e.err }

// decode hands the file's text to use, and puts the file's name before any error.
func decode(path string, lim limits, use func(*bufio.Reader) error) error {
	f, err := os.Open(path)
	if err == nil {
		defer func() { _ = f.Close() }()
		err = decodeStream(f, lim, use)
	}
	switch e := err.(type) {
	case nil:
		return nil
	case *lineError:
		return fmt.Errorf("%s:%w", path, e)
	case *fs.PathError:
		err = e.Err
	}
	return fmt.Errorf("%s: %w", path, err)
}

func decodeStream(file io.Reader, lim limits, use func(*bufio.Reader) error) error {
	stored := &counter{r: file}
	raw := bufio.NewReader(stored)
	plain := &expansion{counter: counter{r: raw}, stored: stored, lim: lim}
	magic, _ := raw.Peek(4) // A fault here comes back at the next read.
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		z, err := gzip.NewReader(raw)
		if err != nil {
			return fmt.Errorf("the gzip data is damaged or cut off: %v", err)
		}
		plain.r, plain.format = z, "gzip"
	case string(magic) == "\x28\xb5\x2f\xfd" || string(magic) == "\x50\x2a\x4d\x18":
		z, err := zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128<<20))
		if err != nil {
			return err
		}
		defer z.Close()
		plain.r, plain.format = z, "zstd"
	}
	text, err := toUTF8(bufio.NewReaderSize(plain, headSize))
	if err != nil {
		return err
	}
	return use(text)
}

// headSize is how far ahead we look to tell a file's layout.
const headSize = 64 << 10

// otherFormats are files that users mistake for text, by their first bytes.
var otherFormats = map[string]string{
	"PK\x03\x04":              "a zip archive or a spreadsheet; unpack it, or save it as CSV",
	"\xd0\xcf\x11\xe0":        "a spreadsheet; save it as CSV",
	"\xfd7zXZ":                "compressed with xz; unpack it, or use gzip or zstd",
	"BZh91AY":                 "compressed with bzip2; unpack it, or use gzip or zstd",
	"\x1f\x8b":                "compressed twice; unpack it",
	"PAR1\x15":                "Parquet, where text is expected",
	"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}

func toUTF8(r *bufio.Reader) (*bufio.Reader, error) {
	head, _ := r.Peek(32)
	for magic, what := range otherFormats {
		if bytes.HasPrefix(head, []byte(magic)) {
			return nil, errors.New("the file is " + what)
		}
	}
	if enc := wideEncoding(head); enc != nil {
		return bufio.NewReaderSize(enc.NewDecoder().Reader(r), headSize), nil
	}
	if bytes.HasPrefix(head, []byte(bom)) {
		_, _ = r.Discard(len(bom))
	}
	return r, nil
}

const bom = "\xef\xbb\xbf"

// wideEncoding tells UTF-16 and UTF-32 by their mark, or by the zero byte of a first ASCII character.
func wideEncoding(head []byte) encoding.Encoding {
	switch {
	case len(head) < 2:
		return nil
	case bytes.HasPrefix(head, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(head, []byte("\x00\x00\xfe\xff")):
		return utf32.UTF32(utf32.LittleEndian, utf32.ExpectBOM)
	case head[0] == 0xff && head[1] == 0xfe, head[0] != 0 && head[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case head[0] == 0xfe && head[1] == 0xff, head[0] == 0 && head[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	}
	return nil
}

type counter struct {
	r io.Reader
	n int64
}

func (c *counter) Read(p []byte) (int, error) {
	n, err := c.r.Read(p)
	c.n += int64(n)
	return n, err
}

// expansion reads a file's decompressed bytes within the limits. Its first error is final.
type expansion struct {
	counter
	stored *counter
	format string
	lim    limits
	err    error
}

func (e *expansion) Read(p []byte) (n int, _ error) {
	if e.err != nil {
		return 0, e.err
	}
	n, e.err = e.counter.Read(p)
	switch {
	case e.n > e.lim.file:
		e.err = fmt.Errorf("the text is larger than the limit of %d MiB", e.lim.file>>20)
	case e.n > e.lim.grace && e.n > e.lim.ratio*e.stored.n:
		e.err = fmt.Errorf("the file grows more than %d times when unpacked; if that is right, unpack it first", e.lim.ratio)
	case e.err != nil && e.err != io.EOF && e.format != "":
		e.err = fmt.Errorf("the %s data is damaged or cut off: %v", e.format, e.err)
	}
	return n, e.err
}
