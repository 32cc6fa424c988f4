package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf8"
)

// maxDepth is how deeply a row's lists and objects may nest.
const maxDepth = 200

var errCutOff = errors.New("the row is cut off: its JSON object does not end")

// jsonScanner finds the objects in a stream or an array of them. It only tracks brackets and strings,
// so that it knows each row's line and refuses a huge or deep one before anything parses it.
type jsonScanner struct {
	r     *bufio.Reader
	line  int
	limit int64
	buf   []byte
}

func (s *jsonScanner) rows(emit func(Row) error) error {
	inArray := false
	for {
		c, err := s.next()
		switch {
		case err == io.EOF && inArray:
			return &lineError{s.line, errors.New("the file is cut off: its JSON array does not end")}
		case err == io.EOF:
			return nil
		case err != nil:
			return err
		case c == '[' && !inArray, c == ']' && inArray:
			inArray = !inArray
		case c == ',':
		case c == '{':
			line := s.line
			object, err := s.object(inArray)
			if err != nil {
				return &lineError{line, err}
			}
			if err := emit(Row{Line: line, JSON: object}); err != nil {
				return err
			}
		default:
			rest, _ := s.r.Peek(60)
			rest, _, _ = bytes.Cut(append([]byte{c}, rest...), []byte("\n"))
			return &lineError{s.line, fmt.Errorf("expected a JSON object, found %s", excerpt(bytes.TrimSpace(rest)))}
		}
	}
}

// next returns the next byte between rows that means anything.
func (s *jsonScanner) next() (byte, error) {
	for {
		c, err := s.r.ReadByte()
		if err != nil {
			return 0, err
		}
		switch c {
		case '\n':
			s.line++
		case ' ', '\t', '\r', 0x1a: // The last is the end-of-file mark of DOS.
		case bom[0]: // Joined files keep their marks.
			if rest, _ := s.r.Peek(2); string(rest) != bom[1:] {
				return c, nil
			}
			_, _ = s.r.Discard(2)
		default:
			return c, nil
		}
	}
}

// object reads the rest of an object whose opening brace has been read.
func (s *jsonScanner) object(inArray bool) ([]byte, error) {
	s.buf = append(s.buf[:0], '{')
	inString, escaped := false, false
	for depth := 1; depth > 0; {
		c, err := s.r.ReadByte()
		switch {
		case err == io.EOF:
			return nil, errCutOff
		case err != nil:
			return nil, err
		case int64(len(s.buf)) >= s.limit:
			return nil, rowTooLarge(s.limit)
		case c == '\n':
			if next, _ := s.r.Peek(2); inString || !inArray && string(next) == `{"` {
				return nil, errCutOff
			}
			s.line++
		case escaped:
			escaped = false
		case inString:
			escaped, inString = c == '\\', c != '"'
		case c == '"':
			inString = true
		case c == '}' || c == ']':
			depth--
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return nil, fmt.Errorf("the row nests deeper than the limit of %d", maxDepth)
			}
		}
		s.buf = append(s.buf, c)
	}
	return validObject(s.buf)
}

func rowTooLarge(limit int64) error {
	return fmt.Errorf("the row is larger than the limit of %d MiB", limit>>20)
}

// validObject returns a copy of the text that is valid JSON.
func validObject(text []byte) ([]byte, error) {
	if !utf8.Valid(text) {
		return nil, errEncoding
	}
	if json.Valid(text) {
		return bytes.Clone(text), nil
	}
	text = ReplaceNonFinite(text, func(string) string { return "null" })
	if _, err := ParseFields(text); err != nil {
		return nil, err
	}
	return text, nil
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// ReplaceNonFinite rewrites the NaN, Infinity and -Infinity that Python writes into JSON.
func ReplaceNonFinite(text []byte, with func(word string) string) []byte {
	return stringOrNonFinite.ReplaceAllFunc(text, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return []byte(with(string(match)))
	})
}
