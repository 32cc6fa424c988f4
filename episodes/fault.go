package episodes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime/debug"
	"syscall"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/scoring"
	"github.com/reprise/reprise/scoring/usercode"
)

// blame says whose a fault is, and so what becomes of its episode.
type blame int

const (
	// blameHarness is for our own fault, the provider's or the task's. The verdict is error.
	blameHarness blame = iota
	// blamePolicy is for what the policy did. The verdict is fail.
	blamePolicy
	// blameRun is for a fault that the next episode would meet too, or that keeps this one from being
	// recorded faithfully. The episode leaves no record, and the run stops.
	blameRun
)

// fault is an error that says who is to blame, and whether a new sandbox may cure it.
type fault struct {
	error
	blame blame
	// reason is the stop reason of a policy that is to blame.
	reason string
	retry  bool
}

func (f fault) Unwrap() error { return f.error }

func policyFault(reason string, err error) error {
	return fault{error: err, blame: blamePolicy, reason: reason}
}

func runFault(err error) error { return fault{error: err, blame: blameRun} }

// lostSandbox is a fault of the harness that a new sandbox may well not have.
func lostSandbox(doing string, err error) error {
	return fault{error: fmt.Errorf("%s: %w", doing, err), retry: true}
}

// sandboxFault sorts an error of a sandbox in which the policy has acted: breaking it is the
// policy's doing, and all else is ours.
func sandboxFault(doing string, err error) error {
	if err == nil || errors.As(err, new(runner.BrokenError)) || isBug(err) || errors.Is(err, usercode.ErrLost) {
		return err
	}
	return lostSandbox(doing, err)
}

// isBug reports whether one of the user's files is at fault, which no new sandbox cures.
func isBug(err error) bool { return errors.As(err, new(*usercode.BugError)) }

// classify says who is to blame for any error. One that nothing has classified is the harness's.
func classify(err error) fault {
	if errors.Is(err, policy.ErrFatal) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, blob.ErrUnavailable) || errors.Is(err, blob.ErrCredentials) {
		return fault{error: err, blame: blameRun}
	}
	if f, ok := errors.AsType[fault](err); ok {
		f.error = err
		return f
	}
	if broken, ok := errors.AsType[runner.BrokenError](err); ok {
		return fault{error: broken, blame: blamePolicy, reason: string(broken)}
	}
	return fault{error: err, blame: blameHarness, retry: errors.Is(err, runner.ErrKilled)}
}

// isRefusal reports whether a sandbox that is still sound could not do as it was asked. After a policy
// has acted in it, that may be the policy's doing: it can take a port, or put a file in a folder's place.
func isRefusal(err error) bool {
	return err != nil && !isBug(err) && !errors.Is(err, runner.ErrKilled) && !errors.As(err, new(runner.BrokenError)) &&
		!errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) &&
		!errors.As(err, new(*fs.PathError)) // One of the host's own files.
}

// recovering turns a panic into a fault of the harness, so that one episode cannot end a worker or a service.
func recovering(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a bug in reprise: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}

// setVerdict fills in the row's outcome from a score, or from the error that stands in its place.
// Every verdict of every command and route is given here.
func (row *Row) setVerdict(score scoring.Score, err error) {
	if f := classify(err); f.blame == blamePolicy {
		score, err = scoring.Failed(f.reason, f.Error()), nil
	}
	row.GraderOutput = score.Output
	if err != nil {
		row.Verdict, row.StopReason, row.Error = Error, Error, err.Error()
		return
	}
	row.Verdict, row.Reward, row.Scores, row.StopReason = Fail, &score.Reward, score.Scores, cmp.Or(score.StopReason, row.StopReason)
	if score.Reward >= 1 {
		row.Verdict = Pass
	}
}
