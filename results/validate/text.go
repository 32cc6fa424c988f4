package validate

import (
	"fmt"
	"io"
	"strings"
	"unicode"
)

var grantingFlags = map[string]string{"build": "--allow-build", "agent": "--allow", "verifier": "--allow-verifier"}

// WriteText prints each finding, and then the counts.
func (r *Report) WriteText(w io.Writer) error {
	var text strings.Builder
	line := func(indent, words string) {
		for part := range strings.Lines(words) {
			text.WriteString(indent + strings.Map(printable, strings.TrimRight(part, "\r\n")) + "\n")
		}
	}
	for _, finding := range r.Findings {
		line("", taskName(finding.Dataset, finding.TaskID)+": "+finding.Status)
		for _, reason := range finding.Reasons {
			line("  ", reason.Detail)
			line("    | ", reason.Output)
		}
		for _, denial := range finding.Denied {
			line("  ", fmt.Sprintf("the %s was denied %s; %s grants it", denial.Phase, denial.Host, grantingFlags[denial.Phase]))
		}
		text.WriteString("\n")
	}
	for _, u := range r.Unrecorded {
		line("", fmt.Sprintf("%s: not recorded: the %s's %s to %s (%s)", taskName(u.Dataset, u.TaskID), u.Phase, u.Request, u.Host, u.Why))
	}
	if len(r.Unrecorded) > 0 {
		line("", "A run without grants is denied what is not recorded. To see whether that matters, validate again without them.\n\n")
	}
	line("", fmt.Sprintf("%d of %d tasks are sound, %d broken and %d flaky", r.Sound, r.Tasks, r.Broken, r.Flaky))
	_, err := io.WriteString(w, text.String())
	return err
}

func taskName(dataset, id string) string {
	if dataset == "" {
		return id
	}
	return id + " of " + dataset
}

// printable keeps a task's output from steering the terminal.
func printable(r rune) rune {
	if r != '\t' && unicode.IsControl(r) {
		return unicode.ReplacementChar
	}
	return r
}
