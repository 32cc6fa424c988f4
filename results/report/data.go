package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/reprise/reprise/scoring/stats"
)

func writeJSON(w io.Writer, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	// JSON lets some control characters through, and it is often read in a terminal.
	var out bytes.Buffer
	for _, r := range string(data) + "\n" {
		if r == '\n' || unicode.IsGraphic(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = out.WriteTo(w)
	return err
}

// WriteCSV writes a row for each group or, with a breakdown, for each slice.
func (r *Report) WriteCSV(w io.Writer) error {
	ks, scores := r.allK(), r.scoreNames()
	header := slices.Clone(nameColumns)
	if r.By != "" {
		header = append(header, "by", "value")
	}
	header = slices.Concat(header, []string{"tasks", "episodes", "passes", "errors"}, estimateHeader("mean_reward"))
	for _, k := range ks {
		n := strconv.Itoa(k)
		header = slices.Concat(header, estimateHeader("pass_at_"+n), estimateHeader("pass_all_"+n), []string{"left_out_" + n})
	}
	header = append(header, "input_tokens", "output_tokens", "violations", "cached_tokens", "reasoning_tokens", "cost", "cut_off", "refused")
	for _, name := range scores {
		column := "score_" + printable(name)
		header = slices.Concat(header, estimateHeader(column), []string{column + "_tasks"})
	}
	rows := [][]string{header}
	for _, g := range r.Groups {
		if r.By == "" {
			rows = append(rows, g.csvRow(g.names(), ks, scores))
		}
		for _, s := range g.Breakdown {
			rows = append(rows, s.csvRow(append(g.names(), r.By, s.Value), ks, scores))
		}
	}
	return csv.NewWriter(w).WriteAll(rows)
}

func estimateHeader(name string) []string { return []string{name, name + "_low", name + "_high"} }

func (s Score) csvRow(names []string, ks []int, scores []string) (row []string) {
	for _, name := range names {
		row = append(row, csvText(name))
	}
	for _, n := range []int{s.Tasks, s.Episodes, s.Passes, s.Errors} {
		row = append(row, strconv.Itoa(n))
	}
	row = append(row, estimateCells(s.MeanReward)...)
	for _, k := range ks {
		var some, all *stats.Estimate
		if estimate, ok := s.PassAt[k]; ok {
			some, all = &estimate, new(s.PassAll[k])
		}
		leftOut := ""
		if n, ok := s.LeftOut[k]; ok {
			leftOut = strconv.Itoa(n)
		}
		row = slices.Concat(row, estimateCells(some), estimateCells(all), []string{leftOut})
	}
	row = append(row, strconv.FormatInt(s.InputTokens, 10), strconv.FormatInt(s.OutputTokens, 10), strconv.Itoa(s.Violations))
	row = append(row, strconv.FormatInt(s.CachedTokens, 10), strconv.FormatInt(s.ReasoningTokens, 10), numberCell(s.Cost), strconv.Itoa(s.CutOff), strconv.Itoa(s.Refused))
	for _, name := range scores {
		row = append(append(row, estimateCells(s.named(name))...), strconv.Itoa(s.Scores[name].Tasks))
	}
	return row
}

func estimateCells(e *stats.Estimate) []string {
	if e == nil {
		return make([]string, 3)
	}
	return []string{numberCell(e.Value), numberCell(&e.Low), numberCell(&e.High)}
}

func numberCell(value *float64) string {
	if value == nil {
		return ""
	}
	return strconv.FormatFloat(*value, 'f', -1, 64)
}

// csvText keeps a spreadsheet from taking a name for a formula.
func csvText(text string) string {
	text = printable(text)
	if strings.IndexAny(strings.TrimSpace(text), "=+-@") == 0 {
		return "'" + text
	}
	return text
}
