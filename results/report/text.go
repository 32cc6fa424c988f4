package report

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/scoring/stats"
)

// Write writes the report as "text", "json", "csv" or "markdown".
func (r *Report) Write(w io.Writer, format string) error {
	switch format {
	case "", "text":
		return r.writeTables(w, (*table).text, printable)
	case "json":
		return writeJSON(w, r)
	case "csv":
		return r.WriteCSV(w)
	case "markdown", "md":
		return r.writeTables(w, (*table).markdown, markdownText)
	}
	return usage("unknown format %q: choose text, json, csv or markdown", format)
}

func (r *Report) writeTables(w io.Writer, render func(*table) string, escape func(string) string) error {
	blocks := []string{render(r.summaryTable())}
	if passes := r.passTable(); len(passes.rows) > 1 {
		blocks = append(blocks, render(passes))
	}
	if scores := r.scoresTable(); len(scores.rows) > 1 {
		blocks = append(blocks, render(scores))
	}
	// The groups are by dataset already.
	if r.By != "" && r.By != byDataset {
		blocks = append(blocks, render(r.breakdownTable()))
	}
	note := r.formatNotes(escape) + "Intervals are 95%, clustered by task."
	if slices.ContainsFunc(r.Groups, func(g Group) bool { return g.Errors > 0 }) {
		note += " They cover every error being 0 and every error being 1."
	}
	if r.hasViolations() {
		note += "\nViolations are episodes with a violation event; the events table says what each one did."
	}
	if _, more := r.shownScores(); more != "" {
		note += "\n" + more
	}
	blocks = append(blocks, note+"\n")
	for _, warning := range r.Warnings {
		blocks = append(blocks, "Warning: "+escape(warning)+"\n")
	}
	_, err := io.WriteString(w, strings.Join(blocks, "\n"))
	return err
}

// formatNotes has a line on how each dataset was read and graded.
func (r *Report) formatNotes(escape func(string) string) string {
	var lines []string
	for _, g := range r.Groups {
		line := fmt.Sprintf("Format of %s: %s", g.Dataset, g.Format)
		if len(g.Graders) > 0 {
			line += "; graders: " + strings.Join(g.Graders, ", ")
		}
		if line = escape(line) + ".\n"; g.Format != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "")
}

var nameColumns = []string{"dataset", "policy", "variant"}

func (g Group) names() []string { return []string{g.Dataset, g.Policy, g.Variant} }

// withAgent shows a policy with the agent that took its turns, if one did.
func withAgent(policy, agent string) string {
	if agent == "" {
		return policy
	}
	return policy + " in " + agent
}

// distinctNames blanks the names that all groups share.
func (r *Report) distinctNames(g Group) []string {
	names := g.names()
	for i, name := range names {
		if !slices.ContainsFunc(r.Groups, func(other Group) bool { return other.names()[i] != name }) {
			names[i] = ""
		}
	}
	return names
}

func (r *Report) summaryTable() *table {
	t := newTable(nameColumns, "tasks", "episodes", "passed", "errors", "violations", "mean reward", "tokens in", "cached", "tokens out", "reasoning", "cost")
	for _, g := range r.Groups {
		names := []string{g.Dataset, withAgent(g.Policy, g.Agent), g.Variant}
		t.add(names, count(g.Tasks), count(g.Episodes), count(g.Passes), count(g.Errors), r.violations(g.Score), reward(g.MeanReward),
			countIfAny(g.InputTokens), countIfAny(g.CachedTokens), countIfAny(g.OutputTokens), countIfAny(g.ReasoningTokens), dollars(g.Cost))
	}
	return t
}

func (r *Report) hasViolations() bool {
	return slices.ContainsFunc(r.Groups, func(g Group) bool { return g.Violations > 0 })
}

// violations is blank in a run that has none, so that the column is dropped.
func (r *Report) violations(s Score) string {
	if !r.hasViolations() {
		return ""
	}
	return count(s.Violations)
}

func (r *Report) passTable() *table {
	t := newTable(append(slices.Clone(nameColumns), ""), "any of k passes", "", "all k pass")
	for _, g := range r.Groups {
		for _, k := range slices.Sorted(maps.Keys(g.PassAt)) {
			var allName, all string
			if k > 1 {
				allName, all = fmt.Sprintf("pass^%d", k), percent(g.PassAll, k)
			}
			t.add(append(r.distinctNames(g), fmt.Sprintf("pass@%d", k)), percent(g.PassAt, k), allName, all)
		}
	}
	return t
}

func (r *Report) breakdownTable() *table {
	estimates := map[int]stats.Estimate{}
	for _, g := range r.Groups {
		for _, s := range g.Breakdown {
			maps.Copy(estimates, s.PassAt)
		}
	}
	ks := slices.Sorted(maps.Keys(estimates))
	figures := []string{"tasks", "episodes", "passed", "errors", "violations", "mean reward"}
	for _, k := range ks {
		figures = append(figures, fmt.Sprintf("pass@%d", k))
	}
	scores, _ := r.shownScores()
	t := newTable(append(slices.Clone(nameColumns), r.By), append(figures, scores...)...)
	for _, g := range r.Groups {
		for _, s := range g.Breakdown {
			figures := []string{count(s.Tasks), count(s.Episodes), count(s.Passes), count(s.Errors), r.violations(s.Score), reward(s.MeanReward)}
			for _, k := range ks {
				figures = append(figures, percent(s.PassAt, k))
			}
			for _, name := range scores {
				figures = append(figures, reward(s.named(name)))
			}
			t.add(append(r.distinctNames(g), cmp.Or(s.Value, "(none)")), figures...)
		}
	}
	return t
}

// allK returns every k that some group reports.
func (r *Report) allK() []int {
	ks := map[int]int{}
	for _, g := range r.Groups {
		maps.Copy(ks, g.LeftOut)
	}
	return slices.Sorted(maps.Keys(ks))
}

// dollars is blank without a cost, and shows more than cents for a small one.
func dollars(cost *float64) string {
	switch {
	case cost == nil:
		return ""
	case *cost > 0 && *cost < 1:
		return fmt.Sprintf("$%.4f", *cost)
	}
	return fmt.Sprintf("$%.2f", *cost)
}

func reward(e *stats.Estimate) string {
	if e == nil {
		return "n/a"
	}
	return fmt.Sprintf("%s (%.3f to %.3f)", value(e.Value, "%.3f", 1), e.Low, e.High)
}

// value formats an estimate's value times a scale. Errors may have left it unknown.
func value(v *float64, format string, scale float64) string {
	if v == nil {
		return "unknown"
	}
	return fmt.Sprintf(format, *v*scale)
}

func percent(estimates map[int]stats.Estimate, k int) string {
	e, ok := estimates[k]
	if !ok {
		return "n/a"
	}
	return fmt.Sprintf("%s (%.1f to %.1f)", value(e.Value, "%.1f%%", 100), 100*e.Low, 100*e.High)
}
