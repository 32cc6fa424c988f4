package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Summary is a plan as a user sees it.
type Summary struct {
	Episodes int                  `json:"episodes"`
	Groups   []CombinationSummary `json:"groups"`
}

// CombinationSummary describes one dataset with one policy in one variant.
type CombinationSummary struct {
	Dataset string `json:"dataset"`
	// Split is empty unless the dataset's files or rows name one. Format lists the formats of the chosen tasks,
	// which are seldom several, and Graders all that grade any of them.
	Split    string   `json:"split,omitempty"`
	Format   string   `json:"format"`
	Graders  []string `json:"graders"`
	Policy   string   `json:"policy"`
	Agent    string   `json:"agent,omitempty"`
	Variant  string   `json:"variant"`
	Tasks    int      `json:"tasks"`
	Episodes int      `json:"episodes"`
	// Unsampled counts the chosen tasks for which a samples file has no row.
	Unsampled int `json:"tasks_without_samples"`
	// Excluded and Unsupported are as in Dataset.
	Excluded    int             `json:"tasks_excluded,omitempty"`
	Unsupported []Unsupported   `json:"unsupported,omitempty"`
	Settings    json.RawMessage `json:"settings"`
}

// Summary counts the plan's tasks and episodes. It names formats and graders only if the plan has been checked, as one from a user's files has.
func (p *Plan) Summary() Summary {
	s := Summary{Episodes: p.Episodes}
	for _, c := range p.Combinations {
		g := CombinationSummary{
			Dataset: c.Dataset.Name, Split: c.Dataset.Split, Policy: c.Policy.Name, Variant: c.Variant.Name,
			Tasks: c.Tasks, Episodes: c.Episodes, Unsampled: c.Unsampled, Settings: json.RawMessage(c.column),
			Excluded: c.Dataset.Excluded, Unsupported: c.Dataset.Unsupported,
		}
		if agent := c.Settings.Episode.Agent; agent != nil {
			g.Agent = agent.Label()
		}
		found := cmp.Or(c.surveyed.Load(), &survey{})
		g.Format, g.Graders = strings.Join(slices.Sorted(slices.Values(found.formats)), ","), append([]string{}, slices.Sorted(slices.Values(found.graders))...)
		s.Groups = append(s.Groups, g)
	}
	return s
}

// Notes says how many tasks are not run, because they are unsupported or have no samples.
func (s Summary) Notes() []string {
	var notes []string
	for _, g := range s.Groups {
		if n := len(g.Unsupported); n > 0 && g.Variant == s.Groups[0].Variant && g.Policy == s.Groups[0].Policy {
			notes = append(notes, fmt.Sprintf("%q has %s that Reprise does not support, which the scores leave out", g.Dataset, countTasks(n)))
		}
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
	_, _ = fmt.Fprintln(table, "dataset\tformat\tgraders\tpolicy\tvariant\ttasks\tepisodes")
	for _, g := range s.Groups {
		if g.Split != "" && g.Split != g.Dataset {
			g.Dataset += " (" + g.Split + ")"
		}
		if g.Agent != "" {
			g.Policy += " in " + g.Agent
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%d\t%d\n", g.Dataset, g.Format, strings.Join(g.Graders, ","), g.Policy, g.Variant, g.Tasks, g.Episodes)
	}
	_, _ = fmt.Fprintf(table, "\n%d episodes\n", s.Episodes)
	for _, note := range s.Notes() {
		_, _ = fmt.Fprintln(table, note)
	}
	return table.Flush()
}
