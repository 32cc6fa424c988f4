package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

// bom is the byte order mark of UTF-8.
const bom = "\ufeff"

// maxDepth is how deeply a row's lists and objects may nest.
const maxDepth = 200

// jsonRows calls each for the objects and lists of JSON Lines or of a JSON array. It holds one of them at a time.
// members, if set, takes the first row apart, as in Reader.
func jsonRows(r *bufio.Reader, limit int64, members func(string, []byte) error, each func(Row) error) error {
	text := &standardJSON{r: r, limit: limit, line: 1}
	for decoder := json.NewDecoder(text); ; text.size, members = 0, nil {
		object, line, err := text.nextRow(decoder, members)
		_, malformed := errors.AsType[*json.SyntaxError](err)
		switch {
		case err == io.EOF && text.inArray:
			return &lineError{line, errors.New("the file is cut off: its JSON array does not end")}
		case err == io.EOF:
			return nil
		case err == io.ErrUnexpectedEOF, malformed && text.depth > 0:
			return &lineError{text.rowLine, fmt.Errorf("the row is cut off, or is not valid JSON: %w", err)}
		case malformed:
			return &lineError{text.rowLine, fmt.Errorf("the row is not valid JSON: %w", err)}
		case err != nil:
			return &lineError{line, err}
		case object[0] != '{' && object[0] != '[':
			return &lineError{line, notAnObject(object)}
		case !utf8.Valid(object):
			return &lineError{line, errEncoding}
		}
		if err := each(Row{Line: line, JSON: object}); err != nil {
			return &lineError{line, err}
		}
	}
}

// nextRow returns the next value that a decoder of t has, and the line where it starts.
func (t *standardJSON) nextRow(decoder *json.Decoder, members func(string, []byte) error) (row json.RawMessage, line int, err error) {
	if members == nil {
		err = decoder.Decode(&row)
		return row, t.line - bytes.Count(row, []byte("\n")), err
	}
	_, err = decoder.Token()
	for line = t.line; err == nil && decoder.More(); t.size = 0 {
		err = nextMember(decoder, members)
	}
	if err == nil {
		_, err = decoder.Token()
	}
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return []byte("{}"), line, err
}

func nextMember(decoder *json.Decoder, members func(string, []byte) error) error {
	token, err := decoder.Token()
	if err != nil {
		return err
	}
	var value json.RawMessage
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	name, _ := token.(string)
	if !utf8.Valid(value) || strings.ContainsRune(name, utf8.RuneError) { // The decoder has put that in place of a bad byte.
		return errEncoding
	}
	return members(name, value)
}

// standardJSON rewrites a file as the stream of values that a json.Decoder can read. Python's NaN becomes
// null and its Infinity 1e999, and whatever only separates rows becomes space. It also enforces the limits on
// a row's size and depth, which the decoder lacks.
//
// One Read never goes past the end of a line, so the decoder's latest value or error is on that line.
type standardJSON struct {
	r *bufio.Reader
	// size counts the bytes that have been read since the last row.
	size, limit int64
	// line is that of the latest Read, and rowLine is where the latest row starts.
	line, rowLine int
	// depth is how many brackets of a row are open. inArray says that the rows are in an array.
	depth                                 int
	inArray, inString, escaped, lineEnded bool
}

func (t *standardJSON) Read(p []byte) (n int, err error) {
	if t.size > t.limit {
		return 0, rowTooLarge(t.limit)
	}
	if t.depth > maxDepth {
		return 0, fmt.Errorf("the row nests deeper than the limit of %d", maxDepth)
	}
	if t.lineEnded {
		t.line, t.lineEnded = t.line+1, false
	}
	for room := min(len(p), headSize) - len("1e999"); n <= room && !t.lineEnded && t.depth <= maxDepth; {
		if t.inString && !t.escaped {
			n += t.copyPlain(p[n:room])
		}
		if p[n], err = t.r.ReadByte(); err != nil {
			break
		}
		c := p[n]
		t.lineEnded = c == '\n'
		n++
		switch {
		case t.inString:
			t.escaped, t.inString = c == '\\' && !t.escaped, c != '"' || t.escaped
		case t.depth == 0 && t.separates(c):
			p[n-1] = ' '
			if n == 1 {
				n = 0 // The decoder would keep any number of blank lines in memory.
			}
		case c == 'N' && t.skip("aN"):
			n += copy(p[n-1:], "null") - 1
		case c == 'I' && t.skip("nfinity"):
			n += copy(p[n-1:], "1e999") - 1
		case c == '"':
			t.inString = true
		case c == '{', c == '[':
			t.depth++
		case c == '}', c == ']':
			t.depth--
		}
	}
	t.size += int64(n)
	return n, err
}

// copyPlain passes on the buffered text of a string up to its next quote, escape or line end.
func (t *standardJSON) copyPlain(p []byte) int {
	text, _ := t.r.Peek(min(len(p), t.r.Buffered()))
	if end := bytes.IndexAny(text, "\"\\\n"); end >= 0 {
		text = text[:end]
	}
	n, _ := t.r.Discard(copy(p, text))
	return n
}

// separates reports whether a byte outside any row is no part of the next one. Files that were joined
// keep their byte order marks, and DOS's end-of-file marks.
func (t *standardJSON) separates(c byte) bool {
	if c == '[' && !t.inArray || c == ']' && t.inArray {
		t.inArray = !t.inArray
		return true
	}
	t.rowLine = t.line
	return strings.IndexByte(" \t\r\n,\x1a", c) >= 0 || c == bom[0] && t.skip(bom[1:])
}

// skip consumes a word if that comes next.
func (t *standardJSON) skip(word string) bool {
	if next, _ := t.r.Peek(len(word)); string(next) != word {
		return false
	}
	_, _ = t.r.Discard(len(word))
	return true
}

func rowTooLarge(limit int64) error {
	return fmt.Errorf("the row is larger than the limit of %d MiB", limit>>20)
}

// Marshal is json.Marshal that leaves <, > and & as they are, for text that people, models and grep read.
func Marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), err
}
