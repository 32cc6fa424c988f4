package report

import (
	"encoding/json"
	"strings"
	"testing"
)

func compare(t *testing.T, a, b Side) *Comparison {
	t.Helper()
	c, err := Compare(t.Context(), a, b)
	must(t, err)
	return c
}

func TestARunEqualsItself(t *testing.T) {
	run := Side{Store: writeRun(t, t.TempDir(), attempts("a", "PF", "FF", "PP"))}
	c := compare(t, run, run)
	equal(t, []float64{c.Difference.Value, c.PValue}, []float64{0, 1})
	equal(t, []int{c.Tasks, len(c.Flipped), len(c.Warnings)}, []int{3, 0, 0})
}

func TestTwoPoliciesOfOneRun(t *testing.T) {
	s := writeRun(t, t.TempDir(), attempts("a", "F", "F", "F", "P", "P"), attempts("b", "P", "P", "P", "F", "P"))
	c := compare(t, Side{Store: s}, Side{})
	equal(t, c.Flipped, []Flip{{"set", "t0", 0, 1}, {"set", "t1", 0, 1}, {"set", "t2", 0, 1}, {"set", "t3", 1, 0}})
	near(t, compare(t, Side{Store: s, Policy: "b"}, Side{Policy: "a"}).Difference.Value, -0.4)

	var text, data strings.Builder
	must(t, c.WriteText(&text))
	t.Log("\n" + text.String())
	contains(t, text.String(), "paired over 5 tasks: +0.400", "B gained 3 and lost 1")
	must(t, c.WriteJSON(&data))
	var decoded struct {
		Tasks      int
		Difference struct{ Value float64 }
		P          float64 `json:"p_value"`
	}
	must(t, json.Unmarshal([]byte(data.String()), &decoded))
	equal(t, decoded.Tasks, 5)
	near(t, decoded.Difference.Value, 0.4)
	near(t, decoded.P, 0.625) // McNemar's exact test of 3 against 1.

	_, err := Compare(t.Context(), Side{Store: s}, Side{Store: s})
	refused(t, err, `policy "a", policy "b"`)
}

func TestCompareWarnsOfUnlikeRuns(t *testing.T) {
	a := Side{Store: writeRun(t, t.TempDir(), attempts("p", "P", "F", "P"))}
	records := attempts("p", "P", "P", "E")
	for i := range records {
		records[i].Episode.Dataset, records[i].Episode.Grading = "renamed", "official"
	}
	records[1].Episode.Environment = "other"
	c := compare(t, a, Side{Store: writeRun(t, t.TempDir(), records)})
	near(t, c.A.MeanReward.Value, 0.5)
	contains(t, strings.Join(c.Warnings, "\n"), "paired by id alone", "1 scored only in A and 0 only in B",
		`environment differs on 1 task, such as "t1"`, "grading differs on 2 tasks", "0 in A and 1 in B")

	_, err := Compare(t.Context(), a, Side{Store: writeRun(t, t.TempDir(), attempts("p", "E"))})
	refused(t, err, "no scored task in common")
}
