package report

import (
	"fmt"
	"io"
	"strings"
)

// flipsShown limits the flipped tasks in text; JSON has them all.
const flipsShown = 20

// WriteJSON writes the comparison as one JSON object.
func (c *Comparison) WriteJSON(w io.Writer) error { return writeJSON(w, c) }

// WriteText writes the comparison for a terminal.
func (c *Comparison) WriteText(w io.Writer) error {
	sides := newTable([]string{"", "run", "policy", "variant"}, "episodes", "errors", "mean reward")
	for i, a := range []Arm{c.A, c.B} {
		sides.add([]string{"AB"[i : i+1], a.Run, withAgent(a.Policy, a.Agent), a.Variant}, count(a.Episodes), count(a.Errors), reward(&a.MeanReward))
	}
	blocks := []string{sides.text(), c.differenceText(), c.flipsText()}
	for _, warning := range c.Warnings {
		blocks = append(blocks, "Warning: "+printable(warning)+"\n")
	}
	_, err := io.WriteString(w, strings.Join(blocks, "\n"))
	return err
}

func (c *Comparison) differenceText() string {
	d := c.Difference
	text := fmt.Sprintf("B minus A, paired over %s: %s (95%% interval %+.3f to %+.3f)", plural(c.Tasks, "task"), value(d.Value, "%+.3f", 1), d.Low, d.High)
	if d.Value == nil {
		return fmt.Sprintf("%s\nEpisodes that ended in error leave it anywhere from %+.3f to %+.3f. %s.\n", text, d.Range[0], d.Range[1], retryAdvice)
	}
	return fmt.Sprintf("%s, p = %.3g\n", text, *c.PValue)
}

func (c *Comparison) flipsText() string {
	if len(c.Flipped) == 0 {
		return "No task flipped.\n"
	}
	flips := newTable([]string{"dataset", "task"}, "passed in A", "passed in B")
	gained := 0
	for i, flip := range c.Flipped {
		if flip.B > flip.A {
			gained++
		}
		if i < flipsShown {
			flips.add([]string{flip.Dataset, flip.TaskID}, fmt.Sprintf("%.0f%%", 100*flip.A), fmt.Sprintf("%.0f%%", 100*flip.B))
		}
	}
	text := fmt.Sprintf("%s flipped: B gained %d and lost %d.\n\n%s", plural(len(c.Flipped), "task"), gained, len(c.Flipped)-gained, flips.text())
	if more := len(c.Flipped) - flipsShown; more > 0 {
		text += fmt.Sprintf("and %s more, which --json lists\n", count(more))
	}
	return text
}
