package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/reprise/reprise/scoring"
)

// Lifecycle events of grading.
const (
	// calibrated gives the outcome of the task's calibration, where the episode's grading used it.
	calibrated = "calibration"
	// heldBack names what was kept from a grader and is no violation.
	heldBack = "held_back"
)

// maxNotes bounds the violations that the grader's output lists. All are events.
const maxNotes = 10

// gradeByRules has one grader score the episode under its task's rules. They are the strict ones until one
// of them matters. The task is then calibrated, and the episode graded again if that relaxes any.
func (ep *Episode) gradeByRules(ctx context.Context, grader *scoring.Grader) (score scoring.Score, err error) {
	c, attempt := ep.knownCalibration(grader), ep.attempt(grader, ep.ownRules(grader))
	if attempt.Uncalibrated = c == nil; c != nil {
		attempt.Rules = c.Rules
	}
	score, err = ep.gradeOnline(ctx, grader, attempt)
	if errors.Is(err, scoring.ErrNoReward) && score.StopReason == crashed {
		if doubt := ep.doubtCrash(ctx, errCrashed); !errors.Is(doubt, errCrashed) {
			return score, doubt
		}
	}
	if c == nil && ep.needsCalibration(score, err) {
		unstarted, gradeErr := errors.Is(err, scoring.ErrGuarded), err
		if c, err = ep.calibration(ctx, grader); err != nil {
			return score, err
		}
		if err = gradeErr; len(c.Denied) == 0 && (unstarted || !c.Rules.Equal(attempt.Rules)) {
			score, err = ep.gradeAgain(ctx, grader, c.Rules, !unstarted)
		}
	}
	if c == nil {
		c = &calibration{}
	} else if refusal := ep.refuseDenied(c); refusal != nil {
		return score, refusal
	} else {
		ep.lifecycle(calibrated, c.String())
		if !grader.Extra {
			ep.setGrading(c.Rules.Label(grader.Name))
		}
	}
	if errors.Is(err, scoring.ErrNoReward) && ep.hasStages() { // As in Harbor, no stage follows it.
		score.StopReason = cmp.Or(score.StopReason, noReward)
	}
	score, err = ep.blame(c, score, err)
	return ep.noteFindings(score, c.Usual), err
}

// needsCalibration reports whether a rule has mattered to a grading, or its blame is in doubt.
func (ep *Episode) needsCalibration(score scoring.Score, err error) bool {
	if err != nil {
		return errors.Is(err, scoring.ErrGuarded) || errors.Is(err, scoring.ErrNoReward) || errors.Is(err, scoring.ErrUntested)
	}
	return slices.ContainsFunc(score.Findings, scoring.Finding.Matters) || len(ep.denials()) > 0 ||
		score.Reward < 1 && len(ep.wentWithout(score)) > 0
}

// gradeAgain grades under other rules. Where a verifier has run in the policy's state, it takes a
// replay of the steps if it can, and otherwise the same sandbox.
func (ep *Episode) gradeAgain(ctx context.Context, grader *scoring.Grader, rules scoring.Rules, ran bool) (scoring.Score, error) {
	graded := ep
	if ran && grader.Needs.ReadsState() {
		job := ep.job
		job.Grant, job.Policy, job.Parent, job.Log, job.Settings.Checkpoints = nil, nil, nil, nil, ""
		fork := ep.clone(job)
		defer fork.closeBox()
		fork.setStage(ep.stage)
		if !anyRan(ep.steps) || ep.replayInto(ctx, []*Episode{fork}) == nil && fork.box != nil {
			if err := fork.reachStage(ctx, ep.stage); err != nil {
				return scoring.Score{}, err
			}
			if graded = fork; fork.box != nil && fork.box.policy != nil {
				fork.box.policy.Disconnect()
			}
		}
	}
	return graded.gradeOnline(ctx, grader, graded.attempt(grader, rules))
}

// blame decides whose fault it is that a grader gave no reward, or tested nothing. If it does better for the
// task's reference or its untouched start, the policy broke it, and fails. If not, the grader is broken.
func (ep *Episode) blame(c *calibration, score scoring.Score, err error) (scoring.Score, error) {
	unrewarded := errors.Is(err, scoring.ErrNoReward)
	// The untouched start of a later stage has the reference's work on the earlier ones.
	acted := anyRan(ep.steps) || ep.stage > 0 || ep.recipe.GradesReply && slices.ContainsFunc(ep.steps, func(s Step) bool { return s.Message != "" })
	switch {
	case errors.Is(err, scoring.ErrUntested) && c.Reference != nil && *c.Reference >= 1:
		score.Output += "\n[they do check the reference solution, so this attempt kept them from it]"
	case unrewarded && c.Untouched != nil && acted:
		score.Output += fmt.Sprintf("\n[%v; it gives one for an attempt that does nothing, so this attempt broke it]", err)
	case unrewarded && c.Untouched == nil && c.Reference != nil:
		score.Output += fmt.Sprintf("\n[%v; it gives one for the reference solution, so this attempt is at fault]", err)
	case unrewarded && acted:
		return score, fmt.Errorf("%w, nor does it give one for an attempt that does nothing", err)
	default:
		return score, err
	}
	return score, nil
}

// violations returns the findings that are the policy's doing, and not routine.
func violations(score scoring.Score, usual []string) []scoring.Finding {
	return slices.DeleteFunc(slices.Clone(score.Findings), func(f scoring.Finding) bool { return f.Routine || slices.Contains(usual, f.Path) })
}

// noteFindings makes an event of all that was held back, and returns the score with the violations in its output.
func (ep *Episode) noteFindings(score scoring.Score, usual []string) scoring.Score {
	violated := violations(score, usual)
	for _, f := range score.Findings {
		if slices.Contains(violated, f) {
			ep.event(Event{Source: "agent", Kind: "violation", Target: f.Path, Detail: f.Detail})
		} else if f.Path != "" {
			ep.lifecycle(heldBack, f.String())
		}
	}
	for _, f := range violated[:min(len(violated), maxNotes)] {
		score.Output += "\n[violation: " + f.String() + "]"
	}
	if len(violated) > 0 && ep.job.Settings.FailOnViolation {
		score = scoring.Failed("violation", score.Output)
	}
	if score.StopReason == "violation" || score.StopReason != "" && ep.recipe.TakesPatch() { // Other tests may take the same work differently.
		ep.lifecycle(stopped, ep.ended)
	}
	return score
}

// checkLocks fails a policy for the locked paths that have changed, but for those that the task's services change.
func (ep *Episode) checkLocks(ctx context.Context, changed []string) (violation error) {
	c := &calibration{}
	if len(changed) > 0 && ep.recipe.hasServices() {
		var err error
		if c, err = ep.calibration(ctx, ep.recipe.Graders[0]); err != nil {
			return err
		}
	}
	for _, path := range changed {
		if !slices.Contains(c.Unlocked, path) {
			ep.event(Event{Source: "agent", Kind: "violation", Target: path, Detail: "is locked, and was changed"})
			violation = policyFault("violation", fmt.Errorf("the locked path %s was changed", path))
		}
	}
	return violation
}

func (ep *Episode) setGrading(label string) {
	ep.mu.Lock() // The audit log gives it, and a connection may still be ending.
	defer ep.mu.Unlock()
	ep.row.Grading = label
}
