package episodes

import (
	"cmp"
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner/egress"
	"github.com/reprise/reprise/runner/egress/downloads"
	"github.com/reprise/reprise/snapshots"
)

// NotRecorded is the lifecycle event for something that was fetched while downloads were being recorded,
// and that a later run will not find among them.
const NotRecorded = "not_recorded"

// recording is a set of recorded downloads, as an Engine has opened it.
type recording struct {
	set *downloads.Set
	// builds is the digest that the build's entries had then.
	builds string
}

// recording returns nil if the run has no recorded downloads. It opens them once for each run.
func (ep *Episode) recording(ctx context.Context) (*recording, error) {
	location, id := ep.job.Settings.Downloads, ep.job.DownloadsID
	if location == "" {
		return nil, nil
	}
	r, err := ep.engine.recordings.Get(ctx, [2]string{location, ep.row.RunID}, func(*recording) bool { return true }, func() (*recording, error) {
		set, err := downloads.Open(ctx, location, id, filepath.Join(ep.engine.runner.CacheDir(), "recorded"))
		if err != nil {
			return nil, err
		}
		builds, err := set.Summarize(ctx, "build")
		return &recording{set, builds.Digest}, err
	})
	if err != nil {
		return nil, runFault(err)
	}
	return r, nil
}

// openDownloads makes sure that the later calls of recording do not wait.
func (ep *Episode) openDownloads(ctx context.Context) error {
	_, err := ep.recording(ctx)
	return err
}

// checkDownloads fails if the set has failed any sandbox since the episode began. That includes the sandboxes
// of other episodes, whose builds and calibrations this one shares.
func (ep *Episode) checkDownloads(ctx context.Context) error {
	r, err := ep.recording(ctx)
	if r == nil {
		return err
	}
	if err := r.set.Fault(ep.row.StartedAt); err != nil {
		return runFault(err)
	}
	return nil
}

// useDownloads gives a phase's session the run's recorded downloads, if it has any.
func (ep *Episode) useDownloads(session *egress.Session, a access) (snapshots.Recording, error) {
	r, err := ep.recording(context.Background())
	if r == nil {
		return snapshots.Recording{}, err
	}
	use := egress.Downloads{
		Set: r.set, Phase: a.phase, Record: a.trusted, IndexesOf: "build", Private: slices.Collect(maps.Values(ep.job.Settings.Env)),
	}
	session.UseDownloads(use)
	// Under the same grants, what is missing stays so. Without any, it may be recorded by another run.
	return snapshots.Recording{Set: r.set.ID(), Reach: cmp.Or(strings.Join(a.allowed, ","), r.builds), Misses: session.Misses}, nil
}

// isTrusted reports whether all that runs in a phase is the task's own: the build, the reference solution,
// or the verifier on that solution's result or on the untouched start.
func (ep *Episode) isTrusted(phase string) bool {
	isControl, isOracle := policy.IsControl(ep.job.Policy)
	switch {
	case phase == "build":
		return true
	case ep.job.Parent != nil:
		return false
	case phase == "agent":
		return isOracle
	}
	// A calibration's untouched start has no Policy.
	untouched := ep.job.Policy == nil && ep.job.Row.Policy == "nop"
	return (isControl || untouched) && !slices.ContainsFunc(ep.steps, func(s Step) bool { return s.ran() && s.Tool != policy.Solve })
}
