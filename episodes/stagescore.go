package episodes

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/episodes/internal/models"
	"github.com/reprise/reprise/scoring"
)

// The stop reasons that only an episode with stages has.
const (
	belowMinReward = "min_reward"
	setupFailed    = "setup_failed"
	noReward       = "no_reward"
)

// stageResult is how one stage ended. It is stored in logs and in events, so its JSON is a format.
type stageResult struct {
	Stage  string  `json:"stage"`
	Reward float64 `json:"reward"`
	// Scores is nil where the verifier gave none, and the policy is to blame.
	Scores map[string]float64 `json:"scores,omitempty"`
	// Ended is why the policy stopped. StopReason is the episode's, should no stage follow, and Last says that none may.
	Ended      string  `json:"ended"`
	StopReason string  `json:"stop_reason"`
	Last       bool    `json:"last,omitempty"`
	Grading    string  `json:"grading"`
	GradeMS    float64 `json:"grade_ms"`

	// The rest is left out of events. Spent is the model's and the sandbox's time in this stage and all before it.
	Output string        `json:"output,omitempty"`
	Spent  time.Duration `json:"spent,omitempty"`
}

func (ep *Episode) newStageResult(score scoring.Score) stageResult {
	result := stageResult{
		Stage: ep.recipe.Declared.Name, Ended: ep.ended, StopReason: cmp.Or(score.StopReason, ep.ended), Last: score.StopReason != "",
		Grading: ep.row.Grading, GradeMS: ep.row.GradeMS, Output: ep.job.Redactor.String(score.Output), Spent: ep.spent.model + ep.spent.sandbox,
	}
	if result.Last {
		return result
	}
	result.Reward, result.Scores = score.Reward, score.Scores
	for name, least := range ep.recipe.Declared.MinReward {
		if got, given := score.Scores[name]; !ep.inLastStage() && (!given || got < least) {
			result.Last, result.StopReason = true, belowMinReward
		}
	}
	return result
}

// spentInStage returns the time that counts against the present stage's own limit.
func (ep *Episode) spentInStage() time.Duration {
	spent := ep.spent.model + ep.spent.sandbox
	if ep.stage > 0 && ep.stage <= len(ep.graded) {
		spent -= ep.graded[ep.stage-1].Spent
	}
	return spent
}

// sumStages returns the score of an episode whose stages are over, and sets the columns that cover them all.
func (ep *Episode) sumStages() scoring.Score {
	counted := ep.graded
	last := counted[len(counted)-1]
	if ep.job.Recipe.FinalReward || last.StopReason == "violation" { // A violation forfeits the earlier stages too.
		counted = []stageResult{last}
	} else if last.Last && last.StopReason != belowMinReward { // Breaking a stage must not pay better than failing the rest.
		counted = slices.Concat(counted, make([]stageResult, len(ep.job.Recipe.Stages)-len(counted)))
	}
	score := meanOfStages(counted)
	var outputs, labels []string
	ep.ended, ep.row.GradeMS = last.StopReason, 0
	for _, result := range ep.graded {
		for name, value := range result.Scores {
			score.Scores[result.Stage+"/"+name] = value
		}
		score.Scores[result.Stage+"/reward"] = result.Reward
		outputs = append(outputs, strings.TrimSpace(fmt.Sprintf("[stage %s: reward %v]\n%s", result.Stage, result.Reward, result.Output)))
		labels = append(labels, result.Grading)
		ep.row.GradeMS += result.GradeMS
		if ep.ended == "done" && models.EndingOf(result.StopReason) != models.Finished {
			ep.ended = result.StopReason // A later stage does not hide that a reply was cut or refused.
		}
	}
	score.Output = strings.Join(outputs, "\n")
	ep.setGrading(joinLabels(labels))
	return score
}

// meanOfStages averages each named reward over the stages. As in Harbor, one that lacks the name counts as 0.
func meanOfStages(results []stageResult) scoring.Score {
	score := scoring.Score{Scores: map[string]float64{}}
	for _, result := range results {
		score.Reward += result.Reward
		for name, value := range result.Scores {
			score.Scores[name] += value
		}
	}
	score.Reward /= float64(len(results))
	for name := range score.Scores {
		score.Scores[name] /= float64(len(results))
	}
	if reward, named := score.Scores["reward"]; named {
		score.Reward = reward
	} else if len(score.Scores) == 0 {
		score.Scores["reward"] = score.Reward
	}
	return score
}

// joinLabels returns one value of the grading column that names every grader and relaxation of the stages.
func joinLabels(labels []string) string {
	var parts []string
	for _, part := range strings.Split(strings.Join(labels, "+"), "+") {
		if !slices.Contains(parts, part) {
			parts = append(parts, part)
		}
	}
	return strings.Join(parts, "+")
}
