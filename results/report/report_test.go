package report

import (
	"crypto/rand"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func near(t *testing.T, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) < 1e-9) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
}

func refused(t *testing.T, err error, wanted ...string) {
	t.Helper()
	if !errors.Is(err, ErrUsage) {
		t.Fatalf("got %v, want a usage error", err)
	}
	contains(t, err.Error(), wanted...)
}

// attempts makes a policy's episodes: a string for each task, with P, F or E for each attempt's verdict.
// The first task is easy and the others are hard.
func attempts(policy string, tasks ...string) (records []episodes.Record) {
	for i, verdicts := range tasks {
		for attempt, letter := range verdicts {
			row := episodes.Row{
				EpisodeID: rand.Text(), Dataset: "set", Policy: policy, TaskID: fmt.Sprint("t", i), Attempt: attempt, TaskDigest: fmt.Sprintf("q%d.tests", i),
				Metadata: map[string]string{"difficulty": []string{"easy", "hard"}[min(i, 1)]}, Verdict: episodes.Error,
			}
			switch letter {
			case 'P':
				row.Verdict, row.Reward, row.StopReason = episodes.Pass, new(1.0), "done"
			case 'F':
				row.Verdict, row.Reward, row.StopReason = episodes.Fail, new(0.0), "timeout"
			}
			records = append(records, episodes.Record{
				Episode: row,
				Steps:   []episodes.Step{{Tool: "bash", Arguments: "ls"}, {Step: 1, Tool: "bash", Arguments: "make"}, {Step: 2}},
				Events:  []episodes.Event{{Kind: "egress", Target: "example.org:443", Decision: "denied"}},
			})
		}
	}
	return records
}

func writeRun(t *testing.T, dir string, records ...[]episodes.Record) *store.Store {
	t.Helper()
	s, err := store.Open(t.Context(), dir)
	must(t, err)
	must(t, s.Commit(t.Context(), "all", slices.Concat(records...)))
	_, err = s.Finish(t.Context())
	must(t, err)
	return s
}

func build(t *testing.T, options Options, records ...[]episodes.Record) *Report {
	t.Helper()
	report, err := Build(t.Context(), writeRun(t, t.TempDir(), records...), options)
	must(t, err)
	return report
}

func written(t *testing.T, r *Report, format string) string {
	t.Helper()
	var out strings.Builder
	must(t, r.Write(&out, format))
	t.Log("\n" + out.String())
	return out.String()
}

func TestScoresCoverErrors(t *testing.T) {
	report := build(t, Options{}, attempts("a", "PPFF", "PF"), attempts("broken", "E"), attempts("weak", "PP", "EE", "EE", "EE"))
	g := report.Groups[0]
	near(t, *g.MeanReward.Value, 0.5)
	weak := report.Groups[2]
	equal(t, []int{weak.Tasks, weak.Episodes, weak.Passes, weak.Errors}, []int{4, 8, 2, 6})
	contains(t, written(t, report, "text"), "pass@1", "50.0% (", "n/a", "unknown (0.006 to 1.000)", "anywhere from 0.250 to 1.000", "repeat the run's command")
	contains(t, written(t, report, "markdown"), "| set | a | 2 | 6 | 3 | 0 | 0.500 (")
	contains(t, written(t, report, "csv"), "set,weak,,4,8,2,6,,0.006")

	var decoded struct{ Groups []map[string]any }
	must(t, json.Unmarshal([]byte(written(t, report, "json")), &decoded))
	for key, want := range map[string]any{"dataset": "set", "policy": "a", "variant": "", "tasks": 2.0, "episodes": 6.0, "errors": 0.0} {
		equal(t, decoded.Groups[0][key], want)
	}
	equal[any](t, decoded.Groups[0]["pass_at"], map[string]any{"1": map[string]any{"value": 0.5, "low": g.PassAt[1].Low, "high": g.PassAt[1].High}})
	equal(t, decoded.Groups[1]["mean_reward"], nil)
	equal[any](t, decoded.Groups[2]["mean_reward"], map[string]any{"value": nil, "low": weak.MeanReward.Low, "high": 1.0, "range": []any{0.25, 1.0}})
}

func TestErrorsCountBeforeTheyReachTheTables(t *testing.T) {
	s, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	must(t, s.Commit(t.Context(), "all", attempts("weak", "P", "E", "E", "E")))
	_, err = s.Flush(t.Context())
	must(t, err)
	report, err := Build(t.Context(), s, Options{})
	must(t, err)
	if g := report.Groups[0]; g.Errors != 3 || g.MeanReward.Value != nil {
		t.Errorf("got %+v", g)
	}
}

func TestPassAtKNeedsKAttemptsAtEveryTask(t *testing.T) {
	ten, twenty := strings.Repeat("PF", 5), strings.Repeat("PF", 10)
	report := build(t, Options{}, attempts("a", ten, twenty, twenty), attempts("b", "FFFF", "PPPPP"))
	equal(t, slices.Sorted(maps.Keys(report.Groups[0].PassAt)), []int{1, 5, 10})
	equal(t, slices.Sorted(maps.Keys(report.Groups[1].PassAt)), []int{1})

	report = build(t, Options{K: []int{2, 5}, By: "difficulty"}, attempts("b", "FFFF", "PPPPP", "FFFF"))
	near(t, *report.Groups[0].PassAll[2].Value, 1.0/3)
	equal(t, report.Groups[0].LeftOut, map[int]int{2: 0, 5: 2})
	if text := written(t, report, "text"); strings.Contains(text, "pass@5") || !strings.Contains(text, "k = 5: 2 of 3 tasks had fewer") {
		t.Error(text)
	}
}

func TestSeveralModelsUnderOnePolicyAreNamed(t *testing.T) {
	records := attempts("p", "P", "F")
	records[0].Episode.Models, records[1].Episode.Models = []string{"old"}, []string{"old", "new"}
	contains(t, written(t, build(t, Options{}, records), "text"), `several models, whose scores are pooled: "new" (1 episode), "old" (2 episodes)`)
}

func TestBreakdowns(t *testing.T) {
	for by, want := range map[string][]string{
		"difficulty":          {"easy 2 2", "hard 1 3"},
		"metadata.difficulty": {"easy 2 2", "hard 1 3"},
		"stop_reason":         {"done 3 3", "timeout 0 2"},
		"dataset":             {"set 3 5"},
	} {
		report := build(t, Options{By: by}, attempts("a", "PP", "PF", "F"))
		rows, err := csv.NewReader(strings.NewReader(written(t, report, "csv"))).ReadAll()
		must(t, err)
		var got []string
		for _, row := range rows[1:] {
			cell := func(name string) string { return row[slices.Index(rows[0], name)] }
			got = append(got, cell("value")+" "+cell("passes")+" "+cell("episodes"))
		}
		equal(t, got, want)
		contains(t, written(t, report, "text"), by, strings.Fields(want[0])[0])
	}
}

func TestNamesStayText(t *testing.T) {
	const name = "=1+1|<b>\x1b[2J\u009b\u202e\n"
	report := build(t, Options{}, attempts(name, "P"))
	for format, want := range map[string]string{
		"text": `=1+1|<b>\x1b[2J\u009b\u202e\n`, "csv": `,'=1+1`, "markdown": `=1+1\|&lt;b&gt;`, "json": `\u009b\u202e\n`,
	} {
		text := written(t, report, format)
		contains(t, text, want)
		if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s holds a control character: %q", format, text)
		}
	}
}

func TestUnfinishedRunsAndBadOptionsAreExplained(t *testing.T) {
	s, err := store.Open(t.Context(), t.TempDir())
	must(t, err)
	_, err = Build(t.Context(), s, Options{})
	refused(t, err, s.Location(), "holds no episodes")

	must(t, s.Commit(t.Context(), "1", attempts("a", "PF")))
	_, err = Build(t.Context(), s, Options{})
	refused(t, err, "2 episodes", "repeat its command")

	_, err = s.Flush(t.Context())
	must(t, err)
	must(t, s.Commit(t.Context(), "2", attempts("a", "P")))
	report, err := Build(t.Context(), s, Options{})
	must(t, err)
	contains(t, written(t, report, "text"), "is unfinished", "1 episode ")

	_, err = Build(t.Context(), s, Options{By: "dificulty"})
	refused(t, err, "policy_version, difficulty")
	_, err = Build(t.Context(), s, Options{K: []int{0}})
	refused(t, err, "1 or more")
}

func TestCostsAndCutRepliesAreReported(t *testing.T) {
	priced := attempts("a", "PF", "FF")
	for i, reason := range []string{"done", "length", "length", "refusal"} {
		row := &priced[i].Episode
		row.StopReason, row.InputTokens, row.CachedTokens, row.OutputTokens, row.ReasoningTokens, row.Cost = reason, 10, 7, 5, 3, new(0.5)
	}
	report := build(t, Options{}, priced, attempts("b", "P"))
	contains(t, written(t, report, "markdown"), "| tokens in | cached | tokens out | reasoning | cost |", "| 40 | 28 | 20 | 12 |", "2.00 |")
	contains(t, written(t, report, "text"), "cut at the token limit in 2 of 4 episodes", "refused in 1 of 4 episodes")
	contains(t, written(t, report, "json"), `"cost": 2,`, `"cost": null,`, `"cut_off": 2`, `"refused": 1`)
	contains(t, written(t, report, "csv"), ",28,12,2,2,1\n")
}
