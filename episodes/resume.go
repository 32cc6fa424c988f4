package episodes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/runner"
)

const logVersion = 1

// entry is one record of an episode's Log. It is written as each turn arrives, before any of the
// turn's calls, and after the first step that cannot be repeated. It holds all that happened since
// the entry before.
type entry struct {
	Version int `json:"version"`
	// Restart discards the earlier entries' turns and steps.
	Restart bool         `json:"restart,omitempty"`
	Steps   []Step       `json:"steps,omitempty"`
	Events  []Event      `json:"events,omitempty"`
	Turn    *policy.Turn `json:"turn,omitempty"`

	StartedAt    time.Time     `json:"started_at"`
	Retries      int           `json:"retries,omitempty"`
	ModelMS      float64       `json:"model_ms"`
	ExecMS       float64       `json:"exec_ms"`
	ModelTime    time.Duration `json:"model_time"`
	SandboxTime  time.Duration `json:"sandbox_time"`
	Unrepeatable bool          `json:"unrepeatable,omitempty"`
	// Redacted says that the entry is no longer what happened, so the episode cannot go on from it.
	Redacted bool `json:"redacted,omitempty"`
}

// save appends an entry, of which the caller sets only Turn or Restart.
func (ep *episode) save(ctx context.Context, e entry) error {
	if ep.job.Log == nil {
		return nil
	}
	ep.mu.Lock()
	e = entry{
		Version: logVersion, Restart: e.Restart, Turn: e.Turn, Steps: ep.Steps[ep.logged.steps:], Events: ep.Events[ep.logged.events:],
		StartedAt: ep.row.StartedAt, Retries: ep.row.Retries, ModelMS: ep.row.ModelMS, ExecMS: ep.row.ExecMS,
		ModelTime: ep.ModelTime, SandboxTime: ep.SandboxTime, Unrepeatable: ep.Unrepeatable,
	}
	ep.mu.Unlock()
	if ep.job.Redactor != nil {
		s := scrubber{redactor: ep.job.Redactor, changed: ep.logged.redacted}
		if e.Steps = s.steps(e.Steps); e.Turn != nil {
			e.Turn = s.turn(*e.Turn)
		}
		e.Redacted, ep.logged.redacted = s.changed, s.changed
		e.Events = s.events(e.Events)
	}
	data, err := json.Marshal(e)
	if err != nil {
		return err
	}
	// A reply that has been paid for is kept even while the run is stopping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	if err := ep.job.Log.Append(ctx, ep.logged.entries, data); err != nil {
		return unrecorded{err}
	}
	ep.logged.entries++
	ep.logged.steps += len(e.Steps)
	ep.logged.events += len(e.Events)
	ep.logged.unrepeatable = e.Unrepeatable
	return nil
}

// saveEffects notes at once that a step cannot be repeated, since the next turn may be long in coming.
func (ep *episode) saveEffects(ctx context.Context) error {
	ep.mu.Lock()
	news := ep.Unrepeatable && !ep.logged.unrepeatable
	ep.mu.Unlock()
	if !news {
		return nil
	}
	return ep.save(ctx, entry{})
}

// load takes up what an earlier worker did of the episode.
func (ep *episode) load(ctx context.Context) error {
	if err := ep.inherit(); err != nil {
		return err
	}
	var records [][]byte
	if ep.job.Log != nil {
		var err error
		if records, err = ep.job.Log.Read(ctx); err != nil {
			return unrecorded{err}
		}
	}
	for i, data := range records {
		var e entry
		if err := json.Unmarshal(data, &e); err != nil {
			return fmt.Errorf("entry %d of the episode's log: %w", i, err)
		}
		if e.Version > logVersion {
			return unrecorded{fmt.Errorf("the episode's log has version %d, and this release reads %d: upgrade reprise", e.Version, logVersion)}
		}
		ep.apply(e)
	}
	ep.logged.entries, ep.logged.steps, ep.logged.events = len(records), len(ep.Steps), len(ep.Events)
	if ep.row.Resumed = len(ep.Turns) > ep.inherited; ep.row.Resumed {
		ep.lifecycle("resume", fmt.Sprintf("after %d turns", len(ep.Turns)))
	} else {
		ep.lifecycle("start", "")
		if ep.parent.lostStepText() {
			ep.lifecycle(stepsRedacted, "in the parent")
		}
		if step := ep.parent.lastEffect(); step >= 0 {
			ep.event(Event{Step: &step, Source: "system", Kind: "lifecycle", Target: inheritedEffect})
		}
	}
	return nil
}

func (ep *episode) apply(e entry) {
	if e.Restart {
		ep.rewind()
	}
	for _, step := range e.Steps {
		calls := ep.Turns[step.Turn].Calls
		if i := slices.IndexFunc(calls, func(call policy.Call) bool { return call.Result == nil }); i >= 0 {
			calls[i].Result = step.result()
		}
	}
	ep.Steps, ep.Events = append(ep.Steps, e.Steps...), append(ep.Events, e.Events...)
	if e.Turn != nil {
		ep.Turns = append(ep.Turns, *e.Turn)
	}
	ep.row.StartedAt, ep.row.Retries, ep.row.ModelMS, ep.row.ExecMS = e.StartedAt, e.Retries, e.ModelMS, e.ExecMS
	ep.ModelTime, ep.SandboxTime, ep.Unrepeatable = e.ModelTime, e.SandboxTime, e.Unrepeatable
	ep.logged.redacted, ep.inexact = e.Redacted, e.Redacted
}

// catchUp brings a new sandbox to where the steps so far left the lost one. If that cannot be done
// faithfully, the episode starts afresh.
func (ep *episode) catchUp(ctx context.Context) error {
	why, err := ep.retrace(ctx)
	if why == "" {
		return err
	}
	ep.closeBox()
	ep.lifecycle("restart", why)
	ep.rewind()
	ep.logged.steps, ep.logged.redacted, ep.inexact, ep.row.Resumed = len(ep.Steps), false, false, false
	if !ep.lost {
		ep.row.Retries++
	}
	if err := ep.save(ctx, entry{Restart: true}); err != nil {
		return err
	}
	return ep.reachParent(ctx)
}

// retrace goes on from the last checkpoint, and replays the steps after it. It says why not, if it cannot.
func (ep *episode) retrace(ctx context.Context) (obstacle string, err error) {
	if ep.inexact {
		return "the recorded steps were redacted", nil
	}
	var from int
	// A checkpoint without memory would lose the processes that a replay brings back.
	if own := len(ep.parent.Steps); ep.snapshot != nil && ep.snapshot.KeepsMemory() && anyRan(ep.Steps[own:]) {
		if from, err = ep.enterCheckpoint(ctx, len(ep.Steps)); err != nil || from > 0 && !anyRan(ep.Steps[from:]) {
			return "", err
		}
	}
	if ep.Unrepeatable {
		return "a step used the network or an approval", nil
	}
	if own := len(ep.parent.Steps); from < own {
		ep.closeBox()
		if from, err = own, ep.reachParent(ctx); err != nil {
			return "", err
		}
	}
	return ep.replay(ctx, from, len(ep.Steps))
}

// replay runs some of the recorded steps again, and says where they first went another way.
func (ep *episode) replay(ctx context.Context, from, to int) (divergence string, err error) {
	for i := from; i < to; i++ {
		step := &ep.Steps[i]
		a, malformed := ep.parse(step)
		if malformed != nil || !step.ran() {
			continue
		}
		if needed, err := ep.needsApproval(a); needed || err != nil {
			return fmt.Sprintf("step %d needs approval, and so cannot be replayed", step.Step), nil
		}
		if err := ep.openBox(ctx); err != nil {
			return "", err
		}
		if err := ep.auditStep(step, "replay", step.Arguments, nil, ""); err != nil {
			return "", err
		}
		limit := 24 * time.Hour
		if step.TimedOut {
			limit = time.Duration(step.DurationMS * float64(time.Millisecond))
		}
		ep.setStep(&step.Step)
		result, err := ep.execute(ctx, a, limit)
		ep.setStep(nil)
		if err != nil && !errors.As(err, new(runner.BrokenError)) {
			return "", err
		}
		if err != nil || result.TimedOut != step.TimedOut || step.ExitCode != nil && result.ExitCode != *step.ExitCode {
			return fmt.Sprintf("step %d ended differently when it was replayed", step.Step), nil
		}
		if ep.regrading() && ep.job.Redactor.String(result.Stdout.Text()) != step.Output {
			return fmt.Sprintf("step %d printed something else when it was replayed, so this is not the state that was graded", step.Step), nil
		}
	}
	return "", nil
}
