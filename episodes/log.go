package episodes

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/reprise/reprise/episodes/internal/delta"
	"github.com/reprise/reprise/episodes/policy"
	"github.com/reprise/reprise/internal/linger"
)

const (
	logVersion = 4
	// logTimeout is how long the writing of an entry goes on after its episode is cancelled.
	logTimeout = time.Minute
)

// entry is one record of an episode's Log. One is written as each turn arrives, before any of the
// turn's calls, and before and after a step's first effect outside the sandbox. It holds all that has
// happened since the entry before, and the totals so far.
type entry struct {
	Version int `json:"version"`
	// Restart takes back all but the first Keep of the episode's own turns: see rewind.
	Restart bool         `json:"restart,omitempty"`
	Keep    int          `json:"keep,omitempty"`
	Steps   []Step       `json:"steps,omitempty"`
	Events  []Event      `json:"events,omitempty"`
	Turn    *policy.Turn `json:"turn,omitempty"`
	// Prompts are those of the Steps and the Turn, while the entry is packed.
	Prompts []PackedPrompt `json:"prompts,omitempty"`
	// Results are for an installed agent's steps that an earlier entry has. Only their numbers and what came of them are set.
	Results []Step `json:"results,omitempty"`
	// Inspected is the stop reason of an episode that needs its sandbox no longer.
	Inspected string `json:"inspected,omitempty"`
	// Stage is the result of a stage that has just been graded.
	Stage *stageResult `json:"stage,omitempty"`
	// Checkpoint is the Snapshot of the last step that ran, which a final checkpoint, or an agent's, sets
	// only after that step has been logged.
	Checkpoint string `json:"checkpoint,omitempty"`
	totals

	// Redacted says that the entry is no longer what happened. Sealed then holds the true one, for this host alone.
	Redacted bool   `json:"redacted,omitempty"`
	Sealed   []byte `json:"sealed,omitempty"`
}

type totals struct {
	StartedAt    time.Time     `json:"started_at"`
	RanUntil     time.Time     `json:"ran_until,omitzero"`
	Retries      int           `json:"retries,omitempty"`
	ModelMS      float64       `json:"model_ms"`
	ExecMS       float64       `json:"exec_ms"`
	ModelTime    time.Duration `json:"model_time"`
	SandboxTime  time.Duration `json:"sandbox_time"`
	EffectsUntil int           `json:"effects_until,omitempty"`
	// Unrepeatable is version 1's form of EffectsUntil, which does not say which step it was.
	Unrepeatable bool `json:"unrepeatable,omitempty"`
}

// logState is how far an episode's Log has got.
type logState struct {
	// steps and events count those that the entries hold.
	steps, events int
	// results lists those of the steps that have had their result since.
	results []int
	// redacted says that an entry has been. inexact says that the episode was read from one that it could not unseal.
	redacted, inexact bool
	// prompts has those of the entries, and sealedPrompts those of their sealed parts, which other hosts cannot read.
	prompts, sealedPrompts PromptCoder
	// tokenIDs keeps the turns' prompts in the memory of the longest.
	tokenIDs delta.Prefixes[[]int32, int32]

	// mu guards the rest, since the proxy's goroutines append too.
	mu      sync.Mutex
	entries int
	last    totals
}

// save appends an entry, of which the caller sets only Turn, Restart and Keep, Checkpoint, Inspected or Stage.
func (ep *Episode) save(ctx context.Context, e entry) (err error) {
	if ep.job.Log == nil {
		return nil
	}
	ep.log.mu.Lock()
	defer ep.log.mu.Unlock()
	ep.mu.Lock()
	e.Version, e.Steps, e.Events = logVersion, ep.steps[ep.log.steps:], ep.events[ep.log.events:]
	e.totals = totals{
		StartedAt: ep.row.StartedAt, RanUntil: ep.ranUntil, Retries: ep.row.Retries, ModelMS: ep.row.ModelMS, ExecMS: ep.row.ExecMS,
		ModelTime: ep.spent.model, SandboxTime: ep.spent.sandbox, EffectsUntil: ep.effectsUntil,
	}
	ep.mu.Unlock()
	for _, number := range ep.log.results {
		result := Step{Step: number}
		result.copyResult(&ep.steps[number])
		e.Results = append(e.Results, result)
	}
	ep.log.results = nil
	ep.log.steps += len(e.Steps)
	ep.log.events += len(e.Events)
	if e, err = ep.redactEntry(e); err != nil {
		return runFault(err)
	}
	return ep.appendEntry(ctx, e)
}

// appendEntry is called with ep.log.mu held.
func (ep *Episode) appendEntry(ctx context.Context, e entry) error {
	data, err := json.Marshal(e.pack(&ep.log.prompts))
	if err != nil {
		return err
	}
	writing, cancel := linger.Context(ctx, logTimeout)
	defer cancel()
	if err := ep.job.Log.Append(writing, ep.log.entries, data); err != nil {
		return runFault(err)
	}
	ep.log.entries++
	ep.log.last = e.totals
	return nil
}

// noteEffect records that the step under way is about to do something that a replay must not repeat.
// Between steps it is a background process that does, and no state before the next step's end is safe.
func (ep *Episode) noteEffect() error {
	ep.log.mu.Lock()
	defer ep.log.mu.Unlock()
	ep.mu.Lock()
	until := ep.begun
	if ep.current == nil {
		until++
	}
	isNew := until > ep.effectsUntil
	ep.effectsUntil = max(ep.effectsUntil, until)
	ep.mu.Unlock()
	if !isNew || ep.job.Log == nil || ep.log.entries == 0 {
		return nil
	}
	e := entry{Version: logVersion, totals: ep.log.last}
	e.EffectsUntil = until
	return ep.appendEntry(context.Background(), e)
}

// lastEffect returns the number of the last step that a replay must not repeat, or -1.
func (ep *Episode) lastEffect() int {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.effectsUntil - 1
}

// load takes over the parent's steps, and whatever an earlier worker did of the episode.
func (ep *Episode) load(ctx context.Context) (err error) {
	if err := ep.inherit(); err != nil {
		return err
	}
	if err := ep.inheritStages(); err != nil {
		return err
	}
	var entries [][]byte
	if ep.job.Log != nil {
		if entries, err = ep.job.Log.Read(ctx); err != nil {
			return runFault(err)
		}
	}
	for i, data := range entries {
		var e entry
		if err := json.Unmarshal(data, &e); err != nil {
			return fmt.Errorf("entry %d of the episode's log: %w", i, err)
		}
		if e.Version > logVersion {
			return runFault(fmt.Errorf("the episode's log has version %d, and this release reads %d: upgrade reprise", e.Version, logVersion))
		}
		if err := e.unpack(&ep.log.prompts); err != nil {
			return fmt.Errorf("entry %d of the episode's log: %w", i, err)
		}
		ep.apply(e)
	}
	ep.attachResults()
	if event := ep.recordSoFar().lifecycleEvent(agentModel); event != nil {
		ep.agentModel = event.Detail
	}
	ep.log.entries, ep.log.steps, ep.log.events = len(entries), len(ep.steps), len(ep.events)
	ep.begun, ep.row.Resumed = len(ep.steps), len(ep.turns) > ep.inherited
	if ep.row.Resumed {
		ep.lifecycle("resume", fmt.Sprintf("after %d turns", len(ep.turns)))
		return nil
	}
	ep.lifecycle("start", "")
	if ep.parent.lostStepText() {
		ep.lifecycle(stepsRedacted, "in the parent")
	}
	ep.inheritEffects(&ep.parent)
	for _, result := range ep.graded {
		ep.noteStage(result)
	}
	return nil
}

// apply adds what an entry holds to the episode.
func (ep *Episode) apply(e entry) {
	if e.Restart {
		ep.rewind(e.Keep)
	}
	ep.events = append(ep.events, e.Events...)
	if e.Redacted {
		ep.log.redacted = true
		ep.log.inexact = !ep.unseal(&e) || ep.log.inexact
	}
	ep.steps = append(ep.steps, e.Steps...)
	for _, result := range e.Results {
		ep.steps[result.Step].copyResult(&result)
	}
	ep.row.StartedAt, ep.row.Retries, ep.row.ModelMS, ep.row.ExecMS = e.StartedAt, e.Retries, e.ModelMS, e.ExecMS
	ep.spent, ep.effectsUntil, ep.log.last = clocks{e.ModelTime, e.SandboxTime}, e.EffectsUntil, e.totals
	if e.Unrepeatable {
		ep.effectsUntil = len(ep.steps)
	}
	if e.Turn != nil {
		ep.addTurn(*e.Turn)
	}
	ep.ranUntil = e.RanUntil
	if e.Inspected != "" {
		ep.ended, ep.inspected = e.Inspected, true
	}
	if e.Stage != nil {
		ep.graded = append(ep.graded, *e.Stage)
	}
	if e.Checkpoint != "" {
		ep.steps[lastRan(ep.steps)].Snapshot = e.Checkpoint
	}
}
