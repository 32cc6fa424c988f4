package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
)

// Values of the grading column.
const (
	gradedIsolated = "isolated"
	gradedOfficial = "official"
	gradedByAnswer = "answer"
	gradedByGrader = "grader"
	gradedByRubric = "rubric"
	gradedShared   = "shared"
	gradedSeparate = "separate"
)

// defaultGraderTimeout limits a user's grader where the run does not.
const defaultGraderTimeout = time.Minute

func grading(task *datasets.Task, settings Settings) string {
	switch {
	case settings.Grader != "":
		return gradedByGrader
	case rubric(task, settings) != "":
		return gradedByRubric
	case task.Interactive != nil && task.Interactive.Separate:
		return gradedSeparate
	case task.Interactive != nil:
		return gradedShared
	case task.Answer != nil:
		return gradedByAnswer
	case task.Function != nil && settings.Grading == gradedOfficial:
		return gradedOfficial
	}
	return gradedIsolated
}

func (ep *episode) grade(ctx context.Context) (scoring.Score, error) {
	task := ep.job.Task
	acted := anyRan(ep.Steps)
	if task.Interactive != nil {
		if err := ep.openBox(ctx); err != nil {
			return scoring.Score{}, err
		}
		ep.box.policy.Disconnect()
		defer ep.engine.pace.enter(ctx, sandboxHold)()
		if err := ep.inspect(ctx); err != nil {
			if !acted && errors.As(err, new(runner.BrokenError)) { // The task's own services did it.
				err = startFault(err)
			}
			return scoring.Score{}, err
		}
	}
	began, restoring := time.Now(), ep.row.RestoreMS
	defer func() { ep.row.GradeMS = milliseconds(time.Since(began)) - (ep.row.RestoreMS - restoring) }()
	var last policy.Turn
	if n := len(ep.Turns); n > 0 && len(ep.Turns[n-1].Calls) == 0 {
		last = ep.Turns[n-1]
	}
	reply := last.Message
	switch ep.row.Grading {
	case gradedByAnswer:
		if last.CutOff() {
			return scoring.CutOffAnswer(task, reply, last.Reasoning != ""), nil
		}
		return scoring.Answer(task, reply), nil
	case gradedByRubric:
		if ep.job.Judge == nil {
			return scoring.Score{}, errors.New("the task is graded by a rubric, and the run has no judge")
		}
		return scoring.Rubric(ctx, ep.job.Judge, rubric(task, ep.job.Settings), task.Prompt, ep.transcript())
	case gradedShared, gradedSeparate:
		return withControl(acted, func() (scoring.Score, error) { return ep.verify(ctx) }, func() (scoring.Score, error) {
			ep.closeBox()
			ep.lifecycle("control", "grading the untouched start")
			if err := ep.openBox(ctx); err != nil {
				return scoring.Score{}, err
			}
			return ep.verify(ctx)
		})
	}
	score, err := withControl(reply != "",
		func() (scoring.Score, error) { return ep.gradeReply(ctx, reply) },
		func() (scoring.Score, error) { return ep.gradeReply(ctx, "") },
	)
	if errors.Is(err, scoring.ErrUntested) && task.Reference != "" {
		if reference, referenceErr := ep.gradeReply(ctx, task.Reference); referenceErr == nil && reference.Reward >= 1 {
			score.Output += "\n[they do check the reference solution, so this attempt kept them from it]"
			return score, nil
		}
	}
	return score, err
}

// withControl decides who is to blame for a missing reward. If grading an attempt that did nothing
// gives one, the policy broke the grader, and fails. If not, the grader is broken. A policy that has not
// acted is never to blame.
func withControl(acted bool, grade, control func() (scoring.Score, error)) (scoring.Score, error) {
	score, err := grade()
	if !acted || !errors.Is(err, scoring.ErrNoReward) {
		return score, err
	}
	switch _, controlErr := control(); {
	case controlErr == nil:
		score.Output += fmt.Sprintf("\n[%v; it gives one for an attempt that does nothing, so this attempt broke it]", err)
		return score, nil
	case errors.As(controlErr, new(lostSandbox)):
		return score, controlErr
	}
	return score, fmt.Errorf("%w, nor does it give one for an attempt that does nothing", err)
}

// gradeReply runs a reply's code, or the user's grader, in a sandbox of its own.
func (ep *episode) gradeReply(ctx context.Context, reply string) (score scoring.Score, err error) {
	sandbox, err := ep.restore(ctx, ep.snapshot)
	if err != nil {
		return score, err
	}
	defer ep.release(sandbox)
	task, settings := ep.job.Task, ep.job.Settings
	options := scoring.Options{Seed: ep.row.Seed, Official: ep.row.Grading == gradedOfficial}
	if settings.Grader != "" {
		options.Timeout = cmp.Or(settings.Timeout, defaultGraderTimeout)
		score, err = scoring.Custom(ctx, sandbox, settings.Grader, task, reply, options)
	} else {
		options.Timeout = cmp.Or(settings.Timeout, task.Timeout)
		score, err = scoring.Code(ctx, sandbox, task, reply, options)
	}
	return score, gradingFault(err)
}

// gradingFault marks the errors that a fresh sandbox may cure.
func gradingFault(err error) error {
	if errors.Is(err, runner.ErrKilled) {
		return lostSandbox{err}
	}
	return err
}

// transcript is what a judge is shown of the attempt.
func (ep *episode) transcript() any {
	type line struct {
		Message   string `json:"message,omitempty"`
		Tool      string `json:"tool,omitempty"`
		Arguments string `json:"arguments,omitempty"`
		Output    string `json:"output,omitempty"`
		ExitCode  *int   `json:"exit_code,omitempty"`
	}
	lines := []line{}
	for _, step := range ep.Steps {
		lines = append(lines, line{scoring.DropUnfinished(step.Message), step.Tool, step.Arguments, step.Output, step.ExitCode})
	}
	return lines
}
