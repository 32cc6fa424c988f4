package textfile

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxTitle is how many lines may stand above a table's header.
const maxTitle = 10

// layout says how a table is written.
type layout struct {
	comma rune
	// skip is the number of bytes above the header, and above is the number of lines.
	skip, above int
	// loneCR says that lines end with a carriage return alone.
	loneCR bool
}

// findLayout looks for the header: the first line that, split by some separator, names known columns.
func (reader Reader) findLayout(head []byte) (layout, error) {
	l, columns := layout{}, reader.Columns
	if i := bytes.IndexAny(head, "\r\n"); i >= 0 && head[i] == '\r' && !bytes.HasPrefix(bytes.TrimLeft(head[i:], "\r"), []byte("\n")) {
		l.loneCR, head = true, bytes.ReplaceAll(head, []byte("\r"), []byte("\n"))
	}
	titles := 0
	for line := range bytes.Lines(head) {
		for _, l.comma = range ",\t;|" {
			cells, _ := newCSV(bytes.NewReader(line), l.comma).Read()
			if countKnown(cells, columns) > 0 || countKnown(cells, reader.Hints) > 1 {
				return l, nil
			}
		}
		if len(bytes.TrimSpace(line)) > 0 {
			if titles++; titles > maxTitle {
				break
			}
		}
		l.skip, l.above = l.skip+len(line), l.above+1
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte("\n"))
	return l, &lineError{1, fmt.Errorf("expected a JSON object, or a table header with columns such as %s; found %s",
		strings.Join(columns[:min(len(columns), 7)], ", "), excerpt(bytes.TrimSpace(first)))}
}

func countKnown(cells, columns []string) (n int) {
	for _, cell := range cells {
		if slices.Contains(columns, ColumnName(cell, columns)) {
			n++
		}
	}
	return n
}

// ColumnName returns the one of columns that a header's cell stands for, or else the cell itself.
func ColumnName(cell string, columns []string) string {
	cell = strings.TrimSpace(cell)
	if plain := strings.NewReplacer(" ", "_", "-", "_").Replace(strings.ToLower(cell)); slices.Contains(columns, plain) {
		return plain
	}
	return cell
}

func newCSV(r io.Reader, comma rune) *csv.Reader {
	table := csv.NewReader(r)
	table.Comma, table.FieldsPerRecord = comma, -1
	return table
}

// tableText feeds the CSV reader, which has no limit of its own on a record's size.
type tableText struct {
	counter
	limit  int64
	loneCR bool
}

func (t *tableText) Read(p []byte) (int, error) {
	if t.n > t.limit {
		return 0, rowTooLarge(t.limit)
	}
	n, err := t.counter.Read(p)
	if t.loneCR {
		copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	}
	return n, err
}

func (reader Reader) tableRows(r *bufio.Reader, limit int64, each func(Row) error) error {
	head, _ := r.Peek(headSize)
	l, err := reader.findLayout(head)
	if err != nil {
		return err
	}
	_, _ = r.Discard(l.skip)
	text := &tableText{counter: counter{r: r}, limit: limit, loneCR: l.loneCR}
	table := newCSV(text, l.comma)
	var header []string
	for line := 0; ; {
		text.n = 0
		cells, err := table.Read()
		if parse := new(csv.ParseError); errors.As(err, &parse) {
			return &lineError{l.above + parse.StartLine, fmt.Errorf(
				"%w; the row is cut off, or a cell with quotes in it is not quoted with its own quotes doubled", parse.Err)}
		} else if err == io.EOF {
			return nil
		} else if err != nil {
			return &lineError{l.above + line + 1, err}
		}
		line, _ = table.FieldPos(0)
		row := Row{Line: l.above + line, Separator: l.comma}
		names := headerNames(cells, reader.Columns, header)
		switch {
		case blank(cells), header != nil && slices.Equal(names, header): // Joined files repeat their header.
		case header == nil:
			header, err = names, distinct(names)
		default:
			if row.JSON, err = tableObject(header, cells); err == nil {
				err = each(row)
			}
		}
		if err != nil {
			return &lineError{row.Line, err}
		}
	}
}

// headerNames reads cells as column names. It gives up at the first that differs from a known header.
func headerNames(cells, columns, known []string) []string {
	var names []string
	for i, cell := range cells {
		name := ColumnName(string(Decode([]byte(cell))), columns)
		if i < len(known) && name != known[i] {
			return nil
		}
		names = append(names, name)
	}
	return names
}

func distinct(names []string) error {
	seen := map[string]bool{}
	for _, name := range names {
		if seen[name] && name != "" {
			return fmt.Errorf("the header has two columns named %q", name)
		}
		seen[name] = true
	}
	return nil
}

func blank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(c string) bool { return strings.Trim(c, " \t\r\x1a") != "" })
}

func tableObject(header, cells []string) ([]byte, error) {
	shared := min(len(header), len(cells))
	if !blank(header[shared:]) || !blank(cells[shared:]) {
		return nil, fmt.Errorf("the row has %d cells, but the header has %d", len(cells), len(header))
	}
	object := make(map[string]string, shared)
	for i, name := range header[:shared] {
		if !utf8.ValidString(cells[i]) {
			return nil, errEncoding
		}
		if name != "" {
			object[name] = cells[i]
		}
	}
	return json.Marshal(object)
}
