package plan

import (
	"encoding/json"
	"fmt"
	"io"
	"text/tabwriter"
)

// Summary is a plan as a user sees it.
type Summary struct {
	Episodes int                  `json:"episodes"`
	Groups   []CombinationSummary `json:"groups"`
}

// CombinationSummary describes one dataset with one policy in one variant.
type CombinationSummary struct {
	Dataset  string `json:"dataset"`
	Policy   string `json:"policy"`
	Variant  string `json:"variant"`
	Tasks    int    `json:"tasks"`
	Episodes int    `json:"episodes"`
	// Unsampled counts the chosen tasks for which a samples file has no row.
	Unsampled int             `json:"tasks_without_samples"`
	Settings  json.RawMessage `json:"settings"`
}

// Summary counts the plan's tasks and episodes.
func (p *Plan) Summary() Summary {
	s := Summary{Episodes: p.Episodes}
	for _, c := range p.Combinations {
		s.Groups = append(s.Groups, CombinationSummary{
			c.Dataset.Name, c.Policy.Name, c.Variant.Name, len(c.Tasks), c.Episodes, c.Unsampled, json.RawMessage(c.column),
		})
	}
	return s
}

// Notes says how many tasks are not run for want of samples.
func (s Summary) Notes() []string {
	var notes []string
	for _, g := range s.Groups {
		if g.Unsampled > 0 && g.Variant == s.Groups[0].Variant {
			notes = append(notes, fmt.Sprintf("%d of %d tasks of %q have no samples in %s, and are not run",
				g.Unsampled, g.Unsampled+g.Tasks, g.Dataset, g.Policy))
		}
	}
	return notes
}

// WriteText writes the summary as a table.
func (s Summary) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "dataset\tpolicy\tvariant\ttasks\tepisodes")
	for _, g := range s.Groups {
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\n", g.Dataset, g.Policy, g.Variant, g.Tasks, g.Episodes)
	}
	_, _ = fmt.Fprintf(table, "\n%d episodes\n", s.Episodes)
	for _, note := range s.Notes() {
		_, _ = fmt.Fprintln(table, note)
	}
	return table.Flush()
}
