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
		line("", finding.TaskID+": "+finding.Status)
		for _, reason := range finding.Reasons {
			line("  ", reason.Detail)
			line("    | ", reason.Output)
		}
		for _, denial := range finding.Denied {
			line("  ", fmt.Sprintf("the %s was denied %s; %s grants it", denial.Phase, denial.Host, grantingFlags[denial.Phase]))
		}
		text.WriteString("\n")
	}
	line("", fmt.Sprintf("%d of %d tasks are sound, %d broken and %d flaky", r.Sound, r.Tasks, r.Broken, r.Flaky))
	_, err := io.WriteString(w, text.String())
	return err
}

// printable keeps a task's output from steering the terminal.
func printable(r rune) rune {
	if r != '\t' && unicode.IsControl(r) {
		return unicode.ReplacementChar
	}
	return r
}
