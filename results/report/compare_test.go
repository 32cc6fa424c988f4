package report

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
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
	equal(t, []float64{*c.Difference.Value, *c.PValue}, []float64{0, 1})
	equal(t, []int{c.Tasks, len(c.Flipped), len(c.Warnings)}, []int{3, 0, 0})
}

func TestTwoPoliciesOfOneRun(t *testing.T) {
	s := writeRun(t, t.TempDir(), attempts("a", "F", "F", "F", "P", "P"), attempts("b", "P", "P", "P", "F", "P"))
	c := compare(t, Side{Store: s}, Side{})
	equal(t, c.Flipped, []Flip{{"set", "t0", 0, 1}, {"set", "t1", 0, 1}, {"set", "t2", 0, 1}, {"set", "t3", 1, 0}})
	near(t, *compare(t, Side{Store: s, Policy: "b"}, Side{Policy: "a"}).Difference.Value, -0.4)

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

// edited returns a side whose rows have been changed.
func edited(t *testing.T, records []episodes.Record, edit func(i int, row *episodes.Row)) Side {
	for i := range records {
		edit(i, &records[i].Episode)
	}
	return Side{Store: writeRun(t, t.TempDir(), records)}
}

func TestCompareNamesEveryDifference(t *testing.T) {
	a := edited(t, attempts("p", "P", "F", "P"), func(_ int, row *episodes.Row) {
		row.Settings, row.Models = `{"temperature":0.2,"max_steps":5}`, []string{"v1"}
	})
	b := edited(t, attempts("p", "P", "P"), func(i int, row *episodes.Row) {
		row.Dataset, row.Grading, row.Models = "renamed", "official", []string{"v2"}
		if row.Settings = `{"temperature":0.8,"max_steps":5,"system_prompt":"Be brief."}`; i == 1 {
			row.Environment, row.TaskDigest = "other", row.TaskDigest+"x"
		}
	})
	c := compare(t, a, b)
	near(t, *c.A.MeanReward.Value, 0.5)
	equal(t, c.Warnings, []string{
		`A ran the dataset "set" and B "renamed"; their tasks have the same ids and questions`,
		"the tasks differ: 1 only in A and 0 only in B are left out",
		`the tests differ on 1 task, such as "t1"`,
		`the environment differs on 1 task, such as "t1"`,
		`the grading differs on 2 tasks, such as "t0"`,
		`the system prompt differs on 2 tasks: system_prompt is unset in A and "Be brief." in B`,
		"the sampling differs on 2 tasks: temperature is 0.2 in A and 0.8 in B",
		`the servers named several models: in A "v1" (3 episodes); in B "v2" (2 episodes)`,
	})
}

func TestDifferentQuestionsAreNeverPaired(t *testing.T) {
	a := Side{Store: writeRun(t, t.TempDir(), attempts("p", "P", "F"))}
	for want, edit := range map[string]func(int, *episodes.Row){
		"the questions differ: 1 of the 2": func(i int, row *episodes.Row) { row.TaskDigest = "q0.tests" },
		"the questions may differ":         func(_ int, row *episodes.Row) { row.TaskDigest = "" },
		"no task in common":                func(_ int, row *episodes.Row) { row.TaskID += "x" },
	} {
		_, err := Compare(t.Context(), a, edited(t, attempts("p", "P", "P"), edit))
		refused(t, err, want)
	}
}

func TestErrorsLeaveADifferenceWithoutAValueOrAPValue(t *testing.T) {
	c := compare(t, Side{Store: writeRun(t, t.TempDir(), attempts("a", "F", "P", "P", "P"), attempts("b", "P", "E", "E", "E"))}, Side{})
	var text, data strings.Builder
	must(t, c.WriteText(&text))
	must(t, c.WriteJSON(&data))
	contains(t, text.String(), "paired over 4 tasks: unknown", "anywhere from -0.500 to +0.250", "repeat the run's command")
	contains(t, data.String(), `"p_value": null`, `"value": null`)
	if strings.Contains(text.String(), "p =") || len(c.Flipped) != 1 {
		t.Errorf("%d flips in:\n%s", len(c.Flipped), &text)
	}
}

func TestCalibrationIsNoDifference(t *testing.T) {
	side := func(gradings ...string) Side {
		return edited(t, attempts("p", "P", "F"), func(i int, row *episodes.Row) { row.Grading = gradings[i] })
	}
	equal(t, len(compare(t, side("shared", "isolated"), side("shared+trusts", "one_process")).Warnings), 0)
}
