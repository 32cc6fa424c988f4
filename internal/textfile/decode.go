// Package textfile is the one place that decodes users' text files: their compression, their
// encoding, and their rows as JSON Lines, a JSON array or a delimited table.
package textfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"github.com/mholt/archives"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// limits bounds what a file can make us read. Sizes are in bytes, after decompression.
type limits struct {
	file, row int64
	// A file may grow to ratio times its compressed size, or to grace if that is more.
	ratio, grace int64
}

// The most bytes that a file of rows, and one row, may have once unpacked. LiveCodeBench has rows of 200 MB.
const (
	MaxFile = 16 << 30
	MaxRow  = 512 << 20
)

var (
	rowLimits  = limits{file: MaxFile, row: MaxRow, ratio: 200, grace: 256 << 20}
	textLimits = limits{file: 16 << 20, ratio: 200, grace: 16 << 20}

	errEncoding = errors.New("the text is not UTF-8, or UTF-16 with a byte order mark; save the file as UTF-8")
	errWideText = errors.New("the text is UTF-16 without a byte order mark, or UTF-32; save the file as UTF-8")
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

// decode hands the file's text to use, decompressed and as UTF-8. Bytes that are not valid UTF-8 pass
// through unchanged, for use to refuse with their line.
func decode(path string, lim limits, use func(*bufio.Reader) error) error {
	return unpack(path, lim, func(plain io.Reader) error {
		text := bufio.NewReaderSize(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)), headSize)
		head, _ := text.Peek(32) // An error here comes back at the next read.
		for magic, what := range otherFormats {
			if bytes.HasPrefix(head, []byte(magic)) {
				return errors.New("the file is " + what)
			}
		}
		if bytes.IndexByte(head[:min(len(head), 2)], 0) >= 0 {
			return errWideText
		}
		return use(text)
	})
}

// unpack hands the file's decompressed bytes to use, and puts the file's name before any error.
func unpack(path string, lim limits, use func(io.Reader) error) error {
	f, err := os.Open(path)
	if err == nil {
		defer func() { _ = f.Close() }()
		err = unpackStream(f, lim, use)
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

// compressions are the formats that a text file may be packed in. archives.Identify is not used, since it
// takes some plain text for zlib or Brotli.
var compressions = map[string]archives.Compression{
	"gzip": archives.Gz{},
	"zstd": archives.Zstd{DecoderOptions: []zstd.DOption{zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(128 << 20)}},
}

// pzstdMagic starts the index that pzstd writes before its first frame, which archives does not recognise.
const pzstdMagic = "\x50\x2a\x4d\x18"

func unpackStream(file io.Reader, lim limits, use func(io.Reader) error) error {
	stored := &counter{r: file}
	raw := bufio.NewReader(stored)
	head, _ := raw.Peek(len(pzstdMagic)) // An error here comes back at the next read.
	for name, format := range compressions {
		match, _ := format.Match(context.Background(), "", bytes.NewReader(head))
		if match.ByStream || name == "zstd" && string(head) == pzstdMagic {
			z, err := format.OpenReader(raw)
			if err != nil {
				return fmt.Errorf("the %s data is damaged or cut off: %v", name, err)
			}
			defer func() { _ = z.Close() }()
			return use(&expansion{counter: counter{r: z}, stored: stored, format: name, lim: lim})
		}
	}
	return use(&expansion{counter: counter{r: raw}, stored: stored, lim: lim})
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
	"ARROW1\x00":              "Arrow, where text is expected",
	"version https://git-lfs": "a Git LFS pointer; fetch the data with `git lfs pull`",
}

// counter counts the bytes that are read through it.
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
