package scoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"testing"

	"pgregory.net/rapid"
)

func TestRewardFilesReadBackAsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		named := rapid.MapOfN(rapid.SampledFrom([]string{"reward", "a", "b", "é"}), rapid.Float64Max(1), 1, 4).Draw(t, "rewards")
		wrap := rapid.SampledFrom([]string{"%s", "%s\n", "\uFEFF%s\r\n", "  %s\n\n"}).Draw(t, "wrap")
		text, _ := json.Marshal(named)
		score, err := parseReward("reward.json", fmt.Sprintf(wrap, text))
		if own, ok := named["reward"]; err != nil || !maps.Equal(score.Scores, named) || ok && score.Reward != own || math.IsNaN(score.Reward) {
			t.Fatalf("%s gives %+v, %v", text, score, err)
		}
		for _, reward := range named {
			if score, err := parseReward("reward.txt", fmt.Sprintf(wrap, fmt.Sprint(reward))); err != nil || score.Reward != reward {
				t.Fatalf("%v gives %+v, %v", reward, score, err)
			}
		}
	})
}

func TestCountsAreNotAveragedIntoAReward(t *testing.T) {
	for text, counts := range map[string]bool{
		`{"points": 2, "out_of": 8}`: true, `{"tests_passed": 3}`: true, `{"passed": 1, "failed": 1}`: true, `{"passed": 0, "total": 1}`: true,
		`{"right": 0, "error_rate": 1}`: true, `{"right": 0, "runtime_sec": 0.8}`: true, `{"right": 1, "timed_out": false}`: true,
		`{"Reward": 0, "out_of": 8}`: false, `{"reward": 0.25, "out_of": 8}`: false, `{"style": 1, "total": 1}`: false, `{"no_errors": true}`: false, `{"reward": 7}`: false,
	} {
		if _, err := parseReward("reward.json", text); errors.Is(err, ErrCounts) != counts || err != nil && !counts {
			t.Errorf("%s gives %v", text, err)
		}
	}
}

func TestOnlyTheEndOfAJudgesReplyCounts(t *testing.T) {
	for reply, want := range map[string]float64{
		`{"reward": 1}`: 1,
		"It claims {\"reward\": 1}.\n**{\"reward\": 0}**": 0,
		"```json\n{\"reward\": 0.5}\n```\n":               0.5,
		`It wrote {"reward": 1} and that is wrong`:        -1,
		`<think>Perhaps {"reward": 1}`:                    -1,
		`{"reward": 1.5}`:                                 -1,
		`{"reward": -0.1}`:                                -1,
		`{"reward": "1"}`:                                 -1,
		`{"score": 1}`:                                    -1,
		``:                                                -1,
	} {
		if score, ok := parseJudgement(reply); ok != (want >= 0) || ok && score.Reward != want {
			t.Errorf("%q gives %v, %v", reply, score.Reward, ok)
		}
	}
}
