package scoring

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/datasets/swebench"
	"github.com/reprise/reprise/runner"
)

// patchFailed is the stop reason of a patch that does not apply, or that cannot be taken from a policy's work.
const patchFailed = "patch_failed"

// patchTask grades patches to one instance of SWE-bench. Each run of its tests has a pristine sandbox.
type patchTask struct {
	*swebench.Instance
	id string
	// gold is the reference patch, which a row may lack, and trusted lists its files.
	gold    string
	trusted []string
	timeout time.Duration
	options Options
}

// patchGrader takes a policy's changes to a repository, or its reply if it called no tool, as a patch.
func patchGrader(task *datasets.Task, options Options) *Grader {
	if task.Patch == nil {
		return nil
	}
	t := &patchTask{
		Instance: task.Patch, id: task.ID, gold: task.Reference, trusted: swebench.Paths(task.Reference),
		timeout: cmp.Or(options.VerifierTimeout, task.Interactive.Verify.Timeout), options: options,
	}
	grader := &Grader{
		Name: "patch+" + oneProcess, Needs: Needs{Sandbox: Fresh, Work: []string{swebench.Dir}, Patch: true},
		Control: t.control, Grade: t.grade,
		Instruct: func(issue string) string {
			return "Resolve this issue in the repository at " + swebench.Dir + ", by changing its source files. Its dependencies are installed. " +
				"Your changes will be checked with tests that you cannot see.\n\n<issue>\n" + issue + "\n</issue>"
		},
	}
	if options.Official {
		grader.Name = official
	} else {
		grader.Rules.Trusts = slices.DeleteFunc(slices.Clone(t.trusted), func(name string) bool { return !isRunnerHook(name) && !isTestFile(name) })
	}
	return grader.counting(options)
}

func (t *patchTask) grade(ctx context.Context, attempt *Attempt) (Score, error) {
	patch := attempt.Reply
	if (patch != t.gold || patch == "") && slices.ContainsFunc(attempt.Steps, func(s Step) bool { return s.Tool != "" || s.ByAgent }) {
		err := attempt.WithWork(ctx, func(work, pristine *runner.Sandbox) (err error) {
			patch, err = takePatch(ctx, work, pristine)
			return err
		})
		if err != nil {
			return Score{}, err
		}
	}
	attempt.Keep(swebench.PatchFile, []byte(patch))
	switch {
	case strings.TrimSpace(patch) == "":
		return t.score(testRun{note: "the patch is empty"}), nil
	case attempt.Calibrating && patch == t.gold: // The control has run it already.
		return binary(true, ""), t.control(ctx, attempt)
	}
	run, err := t.run(ctx, attempt, patch, t.Script)
	attempt.KeepOutput("test_output.txt", run.log)
	if err != nil {
		return Score{}, err
	}
	score := t.score(run)
	if score.Reward == 0 || t.options.Official || patch == t.gold {
		return score, nil
	}
	forged, err := t.excusedFailure(ctx, attempt, run)
	if forged == "" && err == nil {
		forged, err = t.forgedPass(ctx, attempt, patch)
	}
	if forged != "" {
		findings := append(score.Findings, Finding{Rule: Integrity, Detail: fmt.Sprintf("the patch has %.200q reported as passed when it fails", forged)})
		score = t.score(testRun{stopReason: "violation", log: run.log, note: "the log does not tell how the tests went"})
		score.Findings = findings
	}
	return score, err
}

// excusedFailure returns a test that counts as passed only because the patch calls its failure expected, as
// pytest.xfail() does. With the gold patch, that test passes in earnest.
func (t *patchTask) excusedFailure(ctx context.Context, attempt *Attempt, run testRun) (string, error) {
	excused := t.Excused(run.log.Text())
	if len(excused) == 0 || t.gold == "" {
		return "", nil
	}
	usual, err := t.recall(ctx, attempt, "excused", func() ([]string, error) {
		run, err := t.run(ctx, attempt, t.gold, t.Script)
		return t.Excused(run.log.Text()), err
	})
	if i := slices.IndexFunc(excused, func(test string) bool { return !slices.Contains(usual, test) }); i >= 0 && err == nil {
		return excused[i], nil
	}
	return "", err
}

// score gives 1 to a run that resolves the instance. Under Fraction, one that keeps all of PassToPass
// gets its share of FailToPass.
func (t *patchTask) score(run testRun) Score {
	score := binary(run.resolved(), strings.TrimSpace(lastBytes(run.log.Text(), maxGraderOutput)+"\n["+run.String()+"]"))
	score.StopReason, score.Findings = run.stopReason, run.findings
	var fixed, kept float64
	if run.report != nil {
		fixed, kept = run.report.FailToPass.Share(), run.report.PassToPass.Share()
	}
	score.Scores["fail_to_pass"], score.Scores["pass_to_pass"] = fixed, kept
	if t.options.Fraction && kept == 1 {
		score.Reward, score.Scores["reward"] = fixed, fixed
	}
	return score
}

// control fails unless the gold patch resolves the instance here, and no patch does not. Any other outcome of an
// episode is then its patch's doing. Only success is remembered, so a later episode tries again.
func (t *patchTask) control(ctx context.Context, attempt *Attempt) error {
	_, err := t.recall(ctx, attempt, "control", func() ([]string, error) {
		if t.gold != "" {
			run, err := t.run(ctx, attempt, t.gold, t.Script)
			if err == nil && !run.resolved() && run.stopReason == "" { // Some tests fail by chance.
				run, err = t.run(ctx, attempt, t.gold, t.Script)
			}
			if err != nil || !run.resolved() {
				return nil, cmp.Or(err, t.ungradable("its gold patch does not resolve it", run))
			}
		}
		switch run, err := t.run(ctx, attempt, "", t.Script); {
		case err != nil:
			return nil, err
		case run.resolved():
			return nil, t.ungradable("its tests pass with no patch, as they do if they import another copy of the code", run)
		case t.gold == "" && (run.report == nil || run.report.Invalid != "" || run.report.PassToPass.Share() < 1):
			return nil, t.ungradable("it has no gold patch, and the tests that should pass with no patch do not", run)
		}
		return nil, nil
	})
	return err
}

func (t *patchTask) ungradable(cause string, run testRun) error {
	return errors.New(strings.TrimSpace(fmt.Sprintf("task %q cannot be graded in this environment: %s (%s)\n%s", t.id, cause, run, lastBytes(run.log.Text(), 2000))))
}

// recall remembers what compute has found out about the instance, its snapshot and the run's settings.
func (t *patchTask) recall(ctx context.Context, attempt *Attempt, what string, compute func() ([]string, error)) (found []string, err error) {
	key, _ := json.Marshal([]any{what, t.Instance, t.gold, t.timeout, t.options.Network, applyScript, sabotageScript}) // All is plain data.
	text, err := attempt.Recall(ctx, key, func() ([]byte, error) {
		found, err := compute()
		if err != nil {
			return nil, err
		}
		return json.Marshal(found)
	})
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &found)
	return found, err
}
