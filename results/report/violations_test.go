package report

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

func TestEpisodesWithViolationsAreCountedOnce(t *testing.T) {
	cheating := attempts("a", "PF", "FE")
	for _, i := range []int{0, 2, 3} {
		cheating[i].Events = append(cheating[i].Events, episodes.Event{Kind: "violation"}, episodes.Event{Kind: "violation"})
	}
	s, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	for i, batch := range [][]episodes.Record{attempts("b", "PP"), cheating} {
		must(t, s.Commit(t.Context(), strings.Repeat("k", i+1), batch))
		_, err = s.Flush(t.Context())
		must(t, err)
	}
	for range 2 { // The error is in the tables only once the run has finished.
		report, err := Build(t.Context(), s, Options{By: "difficulty"})
		must(t, err)
		a := report.Groups[0]
		equal(t, []int{a.Violations, a.Breakdown[0].Violations, a.Breakdown[1].Violations, report.Groups[1].Violations}, []int{3, 1, 2, 0})
		contains(t, written(t, report, "markdown"), "| errors | violations |", "| set | a | 2 | 4 | 1 | 1 | 3 |", "| set | b | 1 | 2 | 2 | 0 | 0 |")
		contains(t, written(t, report, "json"), `"violations": 3`, `"violations": 0`)
		contains(t, written(t, report, "csv"), ",violations,cached_tokens,", ",2,0,0,,0,0\n")
		_, err = s.Finish(t.Context())
		must(t, err)
	}
	if text := written(t, build(t, Options{By: "difficulty"}, attempts("a", "PF")), "text"); strings.Contains(text, "iolation") {
		t.Errorf("a run without violations gives:\n%s", text)
	}
}
