package textfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// ErrEmpty is the error of a file without rows.
var ErrEmpty = errors.New("the file is empty: it has no rows")

// Row is one record of a file.
type Row struct {
	// Line is where the row starts, from 1.
	Line int
	// JSON is the row as an object; a table's cells are strings. The receiver may keep it.
	JSON []byte
	// Separator is that of a table's cells, and 0 in any other file.
	Separator rune
}

// Reader reads the rows of files.
type Reader struct {
	// A table's header is the line that names one of Columns, or two of Hints. Columns are given under
	// these names however the header spells them, and all others as it does.
	Columns, Hints []string
	// Lists allows a JSON array of lists, each of which is then a Row.
	Lists bool
	// Members, if set, is for a file that may be one large object of objects. If the first row starts like that,
	// Members gets its values one at a time, with their names. The Row that then follows is an empty object.
	Members func(name string, value []byte) error
}

// Rows calls each for every row of a file of JSON Lines, a JSON array of objects, or a table. It stops at
// the first error, its own or each's, and returns it as "file:line: cause". A file without rows is ErrEmpty.
func (reader Reader) Rows(path string, each func(Row) error) error {
	return reader.rows(path, rowLimits, each)
}

// Rows is that of a Reader with these Columns.
func Rows(path string, columns []string, each func(Row) error) error {
	return Reader{Columns: columns}.Rows(path, each)
}

// objectOfObjects matches the start of an object whose first value is one too.
var objectOfObjects = regexp.MustCompile(`^\{\s*"[^"]*"\s*:\s*\{`)

func notAnObject(value []byte) error {
	return fmt.Errorf("expected a JSON object, found %s", excerpt(value))
}

func (reader Reader) rows(path string, lim limits, each func(Row) error) error {
	return decode(path, lim, func(r *bufio.Reader) error {
		count := 0
		emit := func(row Row) error {
			if row.JSON[0] != '{' && !reader.Lists {
				return notAnObject(row.JSON)
			}
			count++
			return each(row)
		}
		head, _ := r.Peek(headSize)
		var err error
		if start := bytes.TrimSpace(head); len(start) == 0 || start[0] == '{' || start[0] == '[' {
			members := reader.Members
			if !objectOfObjects.Match(start) {
				members = nil
			}
			err = jsonRows(r, lim.row, members, emit)
		} else {
			err = reader.tableRows(r, lim.row, emit)
		}
		if err == nil && count == 0 {
			return ErrEmpty
		}
		return err
	})
}

// Fields is a row's values by name. Numbers keep their digits, however many.
type Fields map[string]json.RawMessage

// ParseFields splits a JSON object into its values, leaving out those that are null.
func ParseFields(object []byte) (Fields, error) {
	var f Fields
	if err := json.Unmarshal(object, &f); err != nil || f == nil {
		if syntax := new(json.SyntaxError); errors.As(err, &syntax) {
			return nil, fmt.Errorf("the row is not valid JSON: %w", err)
		}
		return nil, errors.New("the row is not a JSON object")
	}
	f.DropNulls()
	return f, nil
}

// DropNulls removes the fields that are null, which the other methods would not take for absent.
func (f Fields) DropNulls() {
	maps.DeleteFunc(f, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
}

// First returns the first of the names that the row has, or "".
func (f Fields) First(names ...string) string {
	if i := slices.IndexFunc(names, func(name string) bool { return f[name] != nil }); i >= 0 {
		return names[i]
	}
	return ""
}

// Text returns a string field, or "" if it is absent.
func (f Fields) Text(name string) (string, error) {
	// Text without escapes needs no decoding, which would take a second for each 100 MB.
	if raw := f[name]; len(raw) > 1 && raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw) {
		return string(raw[1 : len(raw)-1]), nil
	}
	var s string
	// Unmarshal would first check the whole of a list.
	if raw := f[name]; raw != nil && (bytes.HasPrefix(raw, []byte("[")) || json.Unmarshal(raw, &s) != nil) {
		return "", fmt.Errorf("%q must be text, not %s", name, excerpt(f[name]))
	}
	return s, nil
}

// wholeFloat matches an integer that went through a column of floats.
var wholeFloat = regexp.MustCompile(`^(-?\d+)\.0+$`)

// Scalar returns a string, number or boolean field as text, or "" if it is absent. 11, 11.0 and "11"
// give the same.
func (f Fields) Scalar(name string) (string, error) {
	value := f[name]
	switch {
	case value == nil || value[0] == '"':
		return f.Text(name)
	case value[0] == '{' || value[0] == '[':
		return "", fmt.Errorf("%q must be text or a number, not %s", name, excerpt(value))
	}
	return wholeFloat.ReplaceAllString(string(value), "$1"), nil
}

// IDNames are the fields that may identify a task, the likeliest first.
var IDNames = []string{"task_id", "problem_id", "id"}

// ID returns the id of the row's task, or "" if it is absent or blank.
func (f Fields) ID() (string, error) {
	id, err := f.Scalar(f.First(IDNames...))
	return strings.TrimSpace(id), err
}

// Unwrapped returns a list or object field, also where it is stored as JSON inside a string, as
// tables must store it. It is nil if the field is absent or blank.
func (f Fields) Unwrapped(name string) []byte {
	s, err := f.Text(name)
	if err != nil {
		return f[name]
	}
	if s = strings.TrimSpace(s); s == "" {
		return nil
	}
	return []byte(s)
}

// List returns a field that is a list of strings. It is nil only if the field is absent or blank.
func (f Fields) List(name string) ([]string, error) {
	value := f.Unwrapped(name)
	if value == nil {
		return nil, nil
	}
	var items []*string
	if json.Unmarshal(value, &items) != nil || slices.Contains(items, nil) {
		return nil, fmt.Errorf("%q must be a JSON list of strings, not %s", name, excerpt(f[name]))
	}
	list := make([]string, len(items))
	for i, item := range items {
		list[i] = *item
	}
	return list, nil
}

// excerpt quotes the start of some input, for a message.
func excerpt(text []byte) string {
	const most = 40
	if len(text) > most {
		return fmt.Sprintf("%#q...", bytes.ToValidUTF8(text[:most], nil))
	}
	return fmt.Sprintf("%#q", text)
}
