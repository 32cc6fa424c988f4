package report

import (
	"strings"
	"testing"
)

func TestNamedScoresCountStopsAsZeroAndErrorsAsUnknown(t *testing.T) {
	whole, errored := attempts("a", "PP", "PF", "F", "P"), attempts("b", "PP", "E")
	for _, i := range []int{0, 1, 2, 5} {
		whole[i].Episode.Scores = map[string]float64{"reward": 1, "base": 1}
	}
	whole[3].Episode.Scores = map[string]float64{"base": 0.5} // It timed out after some tests, and the next before any.
	whole[0].Episode.Scores["style"], whole[1].Episode.Scores["style"] = 0.25, 0.75
	errored[0].Episode.Scores, errored[1].Episode.Scores = map[string]float64{"base": 1}, map[string]float64{"base": 0}
	for i := range whole {
		whole[i].Episode.Format = "evalplus"
	}
	r, err := Build(t.Context(), writeRun(t, t.TempDir(), whole, errored), Options{})
	must(t, err)
	a, b := r.Groups[0].Scores, r.Groups[1].Scores
	near(t, *a["base"].Value, (1+0.75+0+1)/4)
	near(t, *a["style"].Value, 0.5)
	equal(t, []int{len(a), a["base"].Tasks, a["style"].Tasks}, []int{2, 4, 1})
	equal(t, []any{b["base"].Value, *b["base"].Range}, []any{(*float64)(nil), [2]float64{0.25, 0.75}})
	for format, want := range map[string][]string{
		"text": {"0.688 (", "unknown (", "Format of set: evalplus."},
		"csv":  {"score_base,score_base_low,score_base_high,score_base_tasks,score_style,", ",0.6875,"},
		"json": {`"format": "evalplus"`, `"base": {`},
	} {
		var out strings.Builder
		must(t, r.Write(&out, format))
		contains(t, out.String(), want...)
	}
}
