package episodes

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/reprise/reprise/scoring"
)

// maxCalibrations bounds those that an Engine remembers.
const maxCalibrations = 100_000

// calibrationKey tells apart what an Engine has calibrated. name is the same on every worker of a run.
type calibrationKey struct{ run, dir, name string }

// calibrationSlot holds a calibration once it is known. Whoever is finding it has put a token into turn.
type calibrationSlot struct {
	known atomic.Pointer[calibration]
	turn  chan struct{}
}

// calibrationKey covers all that the outcome depends on.
func (ep *Episode) calibrationKey(grader *scoring.Grader) calibrationKey {
	task, hash := ep.job.Task, sha256.New()
	_ = json.NewEncoder(hash).Encode([]any{ // A hash takes every write.
		ep.row.Dataset, task.ID, task.Digest, task.Reference, ep.row.Environment, ep.row.Backend,
		slices.Index(ep.recipe.Graders, grader), grader.Name, ep.job.Settings.unbudgeted(),
	})
	if ep.hasStages() {
		_, _ = fmt.Fprint(hash, ep.stage)
	}
	return calibrationKey{ep.row.RunID, task.Dir(), fmt.Sprintf("%.16x", hash.Sum(nil))}
}

// knownCalibration returns nil unless this host has met the task's calibration already.
func (ep *Episode) knownCalibration(grader *scoring.Grader) *calibration {
	if slot := ep.engine.calibrationSlot(ep.calibrationKey(grader), false); slot != nil {
		return slot.known.Load()
	}
	return nil
}

func (e *Engine) calibrationSlot(key calibrationKey, create bool) *calibrationSlot {
	e.mu.Lock()
	defer e.mu.Unlock()
	if create && e.calibrations[key] == nil {
		if len(e.calibrations) >= maxCalibrations {
			clear(e.calibrations)
		}
		e.calibrations[key] = &calibrationSlot{turn: make(chan struct{}, 1)}
	}
	return e.calibrations[key]
}

// calibration returns the task's, which it takes from this host, from the run, or else works out. Of
// one host's episodes only one does so, and of several hosts' outcomes the first to be stored counts.
func (ep *Episode) calibration(ctx context.Context, grader *scoring.Grader) (*calibration, error) {
	key := ep.calibrationKey(grader)
	slot := ep.engine.calibrationSlot(key, true)
	if c := slot.known.Load(); c != nil {
		return c, nil
	}
	var hasTurn bool
	wait := func() {
		select {
		case slot.turn <- struct{}{}:
			hasTurn = true
		case <-ctx.Done():
		}
	}
	if len(slot.turn) == 0 {
		wait()
	} else {
		ep.idle(ctx, wait)
	}
	if !hasTurn {
		return nil, ctx.Err()
	}
	defer func() { <-slot.turn }()
	if c, err := ep.storedCalibration(ctx, key); c != nil || err != nil {
		return c, err
	}
	c, err := ep.calibrate(ctx, grader)
	if err != nil {
		return nil, err
	}
	// A grader that gave no reward at all may have met a passing fault, so a resume tries it again.
	// So it does for a task that lacked downloads, which may since have been recorded.
	lacksDownloads := len(c.Denied) > 0 && ep.job.Settings.Downloads != ""
	if ep.job.Calibrations != nil && !lacksDownloads && (c.Reference != nil || c.Untouched != nil || len(c.Denied) > 0) {
		data, _ := json.Marshal(c) // Rewards are finite.
		if err := ep.job.Calibrations(key.name).Append(ctx, 0, data); errors.Is(err, fs.ErrExist) {
			return ep.storedCalibration(ctx, key)
		} else if err != nil {
			return nil, runFault(err)
		}
	}
	slot.known.Store(c)
	return c, nil
}

// storedCalibration returns nil if neither this host nor the run has one.
func (ep *Episode) storedCalibration(ctx context.Context, key calibrationKey) (*calibration, error) {
	if slot := ep.engine.calibrationSlot(key, false); slot != nil && slot.known.Load() != nil {
		return slot.known.Load(), nil
	}
	if ep.job.Calibrations == nil {
		return nil, nil
	}
	entries, err := ep.job.Calibrations(key.name).Read(ctx)
	if err != nil {
		return nil, runFault(err)
	}
	if len(entries) == 0 {
		return nil, nil
	}
	c := new(calibration)
	if err := json.Unmarshal(entries[0], c); err != nil {
		return nil, fmt.Errorf("the stored calibration %s: %w", key.name, err)
	}
	ep.engine.calibrationSlot(key, true).known.Store(c)
	return c, nil
}
