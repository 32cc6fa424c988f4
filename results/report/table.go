package report

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/rivo/uniseg"
)

// table is rows of text under a header. Its first columns are names, and the rest are figures.
type table struct {
	names int
	rows  [][]string // The header comes first.
}

func newTable(names []string, figures ...string) *table {
	return &table{len(names), [][]string{slices.Concat(names, figures)}}
}

func (t *table) add(names []string, figures ...string) {
	t.rows = append(t.rows, slices.Concat(names, figures))
}

// trimmed returns the rows, escaped, without the columns that are empty in all of them.
func (t *table) trimmed(escape func(string) string) (rows [][]string, names int) {
	rows = make([][]string, len(t.rows))
	for column := range t.rows[0] {
		if !slices.ContainsFunc(t.rows[1:], func(row []string) bool { return row[column] != "" }) {
			continue
		}
		if column < t.names {
			names++
		}
		for i, row := range t.rows {
			rows[i] = append(rows[i], escape(row[column]))
		}
	}
	return rows, names
}

// text aligns names to the left and figures to the right.
func (t *table) text() string {
	rows, names := t.trimmed(printable)
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for column, cell := range row {
			widths[column] = max(widths[column], uniseg.StringWidth(cell))
		}
	}
	var out strings.Builder
	for _, row := range rows {
		for column, cell := range row {
			if padding := strings.Repeat(" ", widths[column]-uniseg.StringWidth(cell)); column < names {
				row[column] = cell + padding
			} else {
				row[column] = padding + cell
			}
		}
		out.WriteString(strings.TrimRight(strings.Join(row, "   "), " ") + "\n")
	}
	return out.String()
}

func (t *table) markdown() string {
	rows, names := t.trimmed(markdownText)
	rule := slices.Concat(slices.Repeat([]string{"---"}, names), slices.Repeat([]string{"---:"}, len(rows[0])-names))
	var out strings.Builder
	for _, row := range slices.Insert(rows, 1, rule) {
		out.WriteString("| " + strings.Join(row, " | ") + " |\n")
	}
	return out.String()
}

// printable spells out every character that could steer a terminal or reorder a line.
func printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return out.String()
}

var markdownEscapes = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "[", `\[`,
	"~", `\~`, "#", `\#`, "$", `\$`, "<", "&lt;", ">", "&gt;", "&", "&amp;")

func markdownText(text string) string { return markdownEscapes.Replace(printable(text)) }

// count writes a number in groups of three digits.
func count[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// countIfAny leaves a zero blank, so that a column of them is dropped.
func countIfAny[N int | int64](n N) string {
	if n == 0 {
		return ""
	}
	return count(n)
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return count(n) + " " + noun
}
