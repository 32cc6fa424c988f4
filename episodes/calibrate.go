package episodes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/scoring"
)

// maxWidenings bounds how often the reference is tried under wider rules. Each try can show a further need.
const maxWidenings = 5

// calibration is what a task's reference and its untouched start have shown of one of its graders.
// It is stored with the run, so its JSON is a format.
type calibration struct {
	Task   string `json:"task"`
	Stage  string `json:"stage,omitempty"`
	Grader string `json:"grader"`
	// Rules are the strictest under which the reference gets its best reward.
	Rules scoring.Rules `json:"rules"`
	// Reference and Untouched are their rewards under the Rules, or nil where the grader gave none.
	Reference *float64 `json:"reference"`
	Untouched *float64 `json:"untouched"`
	// Usual lists the paths that are held back even from the untouched start, and Unlocked the locked
	// paths that the task's own services change for either. They are no policy's violation.
	Usual    []string `json:"usual,omitempty"`
	Unlocked []string `json:"unlocked,omitempty"`
	// Denied lists the hosts for want of which the reference fails. The task then cannot be graded.
	Denied []denial `json:"denied,omitempty"`
	// Traffic is what their verifier asked of the network.
	Traffic usualTraffic `json:"traffic,omitzero"`
}

// rehearsal is one grading of the reference or of the untouched start.
type rehearsal struct {
	score scoring.Score
	// reward is nil if the grader gave none.
	reward       *float64
	changedLocks []string
	// denied is what the proxy refused, and offline what seems to have been tried without the proxy.
	denied, offline []denial
	traffic         *traffic
}

func (r rehearsal) passed() bool { return r.reward != nil && *r.reward >= 1 }

func (r rehearsal) beats(other rehearsal) bool {
	return r.reward != nil && (other.reward == nil && *r.reward > 0 || other.reward != nil && *r.reward > *other.reward)
}

// calibrate grades the task's reference and its untouched start, in sandboxes of their own.
func (ep *Episode) calibrate(ctx context.Context, grader *scoring.Grader) (c *calibration, err error) {
	c = &calibration{Task: ep.job.Task.ID, Stage: ep.recipe.Declared.Name, Grader: grader.Name, Rules: ep.ownRules(grader)}
	var reference rehearsal
	if policy.HasReference(ep.job.Task) {
		if c.Rules, reference, err = ep.strictestRules(ctx, grader, c.Rules); err != nil {
			return nil, err
		}
	}
	c.Rules.Upgrades = grader.Needs.ReadsState() && !grader.Needs.Patch && (reference.score.Imported || !policy.HasReference(ep.job.Task))
	untouched, err := ep.rehearse(ctx, grader, nil, c.Rules)
	if err != nil {
		return nil, err
	}
	c.Reference, c.Untouched = reference.reward, untouched.reward
	for _, f := range untouched.score.Findings {
		c.Usual = append(c.Usual, f.Path)
	}
	if ep.recipe.hasServices() {
		c.Unlocked = slices.Concat(reference.changedLocks, untouched.changedLocks)
	}
	if policy.HasReference(ep.job.Task) && !reference.passed() {
		// What does not go through the proxy is refused without a trace.
		if c.Denied = reference.denied; len(c.Denied) == 0 && !reference.beats(untouched) {
			c.Denied = append(ep.recipe.ungranted(&ep.job.Settings), reference.offline...)
		}
	} else if !policy.HasReference(ep.job.Task) {
		c.Denied = ep.recipe.neededByVerifier(untouched.denied)
	}
	return c, ep.noteTraffic(c, reference, untouched)
}

// strictestRules widens the rules for as long as they hold the reference back, and then takes back
// each relaxation that it can do without. That also tries a reference that failed by chance once more.
func (ep *Episode) strictestRules(ctx context.Context, grader *scoring.Grader, own scoring.Rules) (scoring.Rules, rehearsal, error) {
	best, err := ep.rehearse(ctx, grader, policy.Oracle(), own)
	rules, tried, last := own, own, best
	for i := 0; err == nil && !best.passed() && i < maxWidenings; i++ {
		wider := tried.Widen(last.score)
		if wider.Equal(tried) {
			break
		}
		tried = wider
		if last, err = ep.rehearse(ctx, grader, policy.Oracle(), tried); last.beats(best) {
			rules, best = tried, last
		}
	}
	for _, narrow := range scoring.Narrowings {
		if narrower := narrow(rules, own); err == nil && !narrower.Equal(rules) {
			if last, err = ep.rehearse(ctx, grader, policy.Oracle(), narrower); !best.beats(last) {
				rules, best = narrower, last
			}
		}
	}
	return rules, best, err
}

// rehearse lets the oracle act, or nobody, and has one grader score that under the given rules.
// Nothing is recorded but in the audit log. The error is for a fault that says nothing of the task.
func (ep *Episode) rehearse(ctx context.Context, grader *scoring.Grader, actor policy.Policy, rules scoring.Rules) (r rehearsal, err error) {
	row := Row{RunID: ep.row.RunID, Dataset: ep.row.Dataset, EpisodeID: ep.row.EpisodeID + "/calibration", Policy: "nop", Seed: ep.row.Seed}
	if actor != nil {
		row.Policy = "oracle"
	}
	trial := ep.engine.newEpisode(Job{
		Row: row, Task: ep.job.Task, Settings: ep.job.Settings.unbudgeted(), Recipe: ep.job.Recipe,
		Environment: ep.job.Environment, Judge: ep.job.Judge, Audit: ep.job.Audit, Redactor: ep.job.Redactor,
	})
	trial.rehearsing = true
	defer trial.closeBox()
	err = trial.try(ctx, func(ctx context.Context) (err error) {
		if err = trial.rehearseUpTo(ctx, ep.stage, actor); err == nil {
			r.changedLocks, err = trial.endTurns(ctx)
		}
		if err == nil {
			attempt := trial.attempt(grader, rules)
			attempt.Calibrating = true
			r.traffic = trial.watchVerifier(attempt, nil)
			r.score, err = grader.Grade(ctx, attempt)
		}
		return errors.Join(trial.checkHost(ctx), err)
	})
	if f := classify(err); ctx.Err() != nil || f.retry || f.blame == blameRun {
		return r, fmt.Errorf("calibrating the task: %w", errors.Join(ctx.Err(), err))
	}
	r.denied, r.offline = trial.denials(), trial.wentWithout(r.score)
	if err == nil {
		r.reward = new(r.score.Reward)
	}
	if r.reward != nil && actor != nil && ep.job.Settings.FailOnViolation && len(violations(r.score, nil)) > 0 {
		*r.reward = 0
	}
	return r, nil
}

// rehearseUpTo lets an actor, or nobody, work on one stage. The stages before it are left to the reference, if there is one.
func (ep *Episode) rehearseUpTo(ctx context.Context, stage int, actor policy.Policy) error {
	for {
		next := len(ep.graded)
		ep.job.Policy = actor
		if next < stage && policy.HasReference(ep.job.Task) {
			ep.job.Policy = policy.Oracle()
		}
		if ep.hasStages() {
			if err := ep.reachStage(ctx, next); err != nil {
				return err
			}
		}
		if err := ep.advance(ctx); err != nil || next == stage {
			return err
		}
		ep.graded, ep.ended = append(ep.graded, stageResult{Spent: ep.spent.model + ep.spent.sandbox}), ""
	}
}

// approvals returns the patterns of the actions that need approval. None do in a rehearsal: the solution is the task's own script, as its tests are.
func (ep *Episode) approvals() []string {
	if ep.rehearsing {
		return nil
	}
	return ep.recipe.Approve
}

// ownRules returns the rules that the task itself declares for a grader.
func (ep *Episode) ownRules(grader *scoring.Grader) scoring.Rules {
	rules := grader.Rules
	if len(rules.Trusts) > 0 {
		rules.Trusts = slices.Compact(slices.Sorted(slices.Values(ep.snapshot.Absolute(rules.Trusts))))
	}
	return rules
}

// String says what an event tells of the calibration.
func (c *calibration) String() string {
	reward := func(r *float64) string {
		if r == nil {
			return "no reward"
		}
		return fmt.Sprint(*r)
	}
	text := fmt.Sprintf("under the grading %s, the reference gets %s and the untouched start %s",
		c.Rules.Label(c.Grader), reward(c.Reference), reward(c.Untouched))
	if c.Stage != "" {
		text = fmt.Sprintf("in the stage %q, %s", c.Stage, text)
	}
	if paths := slices.Concat(c.Rules.Trusts, c.Unlocked); len(paths) > 0 {
		text += "; the policy may change " + strings.Join(paths, ", ")
	}
	if c.Rules.Upgrades {
		text += "; the tests get the Python packages that the policy installs"
	}
	return text
}
