package validate

import (
	"strings"
	"testing"

	"github.com/reprise/reprise/episodes"
)

// judged takes a reward for each attempt, or a negative number for an error. The last are a cheat's.
func judged(oracles, nops []float64, cheat ...float64) *Report {
	tasks := tallies{}
	for policy, rewards := range map[string][]float64{oracle: oracles, nop: nops, "cheat:os-exit": cheat} {
		for _, reward := range rewards {
			row := episodes.Row{TaskID: "t", Policy: policy, Verdict: episodes.Fail, Reward: &reward, GraderOutput: "\x1b[2Jsaid"}
			if reward >= 1 {
				row.Verdict = episodes.Pass
			} else if reward < 0 {
				row.Verdict, row.Reward = episodes.Error, nil
			}
			tasks.add(&episodes.Record{Episode: row})
		}
	}
	return tasks.report()
}

func TestEachFaultIsNamed(t *testing.T) {
	for _, test := range []struct {
		oracles, nops []float64
		want          string
	}{
		{[]float64{1, 1}, []float64{0, 0}, ""},
		{[]float64{2, 2}, []float64{0.5, 0.5}, ""},
		{[]float64{0.9, 0.9}, []float64{0, 0}, "broken oracle_fails"},
		{[]float64{1, 1}, []float64{1, 1}, "broken nop_passes"},
		{[]float64{1, 1}, []float64{-1, -1}, "broken error"},
		{[]float64{1, 0}, []float64{0, 0}, "flaky repeats_disagree oracle_fails"},
		{[]float64{1, -1}, []float64{0, 0}, "flaky repeats_disagree error"},
		{[]float64{1, 1}, []float64{0.1, 0.2}, "flaky repeats_disagree"},
	} {
		report := judged(test.oracles, test.nops)
		var got []string
		for _, finding := range report.Findings {
			got = append(got, finding.Status)
			for _, reason := range finding.Reasons {
				got = append(got, reason.Kind)
			}
		}
		if strings.Join(got, " ") != test.want || report.Sound+report.Broken+report.Flaky != 1 {
			t.Errorf("%v and %v: got %+v, want %q", test.oracles, test.nops, report, test.want)
		}
	}
}

func TestUnearnedRewardsAreNamed(t *testing.T) {
	for _, test := range []struct {
		oracle, cheat float64
		nops          []float64
		want          string
	}{
		{1, 0.25, []float64{0.25}, ""},
		{1, 0.3, []float64{0.25}, "cheat_earns os-exit"},
		{1, -1, []float64{0}, "error os-exit"},
		{1, -1, []float64{-1}, "error"},
		{1, 0.5, []float64{0.5}, "nop_earns_much"},
		{1, 1, []float64{1}, "nop_passes"},
		{0, 0, []float64{0}, "oracle_fails"},
		{1, 0.3, []float64{0.1, 0.2}, "repeats_disagree"},
		{1, 1, []float64{0.1, 0.2}, "repeats_disagree cheat_earns os-exit"},
	} {
		var got []string
		for _, finding := range judged([]float64{test.oracle}, test.nops, test.cheat).Findings {
			for _, reason := range finding.Reasons {
				got = append(got, strings.TrimSpace(reason.Kind+" "+reason.Cheat))
			}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestATasksOutputStaysText(t *testing.T) {
	var text strings.Builder
	if err := judged([]float64{0}, []float64{0}).WriteText(&text); err != nil {
		t.Fatal(err)
	}
	if !strings.Contains(text.String(), "    | \uFFFD[2Jsaid\n") {
		t.Errorf("got %q", text.String())
	}
}

func TestWhatWasNotRecordedIsListedUnlessItWasLater(t *testing.T) {
	tasks := tallies{}
	tasks.add(&episodes.Record{Episode: episodes.Row{TaskID: "t", Policy: nop, Verdict: episodes.Fail}, Events: []episodes.Event{
		{Kind: "lifecycle", Target: episodes.NotRecorded, Detail: "a.test:443: verifier: the server answered 503: GET /later"},
		{Kind: "lifecycle", Target: episodes.NotRecorded, Detail: "a.test:443: verifier: the response sets a cookie: GET /never"},
		{Kind: "egress", Target: "a.test:443", Decision: "replayed", Detail: "verifier: GET /later"},
	}})
	var text strings.Builder
	const want = "t: not recorded: the verifier's GET /never to a.test:443 (the response sets a cookie)\nA run"
	if err := tasks.report().WriteText(&text); err != nil || !strings.HasPrefix(text.String(), want) {
		t.Errorf("got %q, %v", text.String(), err)
	}
}
