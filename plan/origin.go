package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/reprise/reprise/episodes"
)

// Origin says that a run's episodes start from those of another: it is a branch, or a regrading.
type Origin struct {
	RunID string `json:"run_id"`
	// Regrade gives each recorded episode one new one. Otherwise all branch from the only one.
	Regrade bool `json:"regrade,omitempty"`
	// Input holds the recorded episodes as JSON Lines, cut to the steps that are taken over.
	Input  Input `json:"input"`
	Replay bool  `json:"replay,omitempty"`

	// path is Input's file on this host, and lines are its records by the task that they belong to.
	path  string
	lines map[originKey][]line
}

type originKey struct{ dataset, policy, variant, task string }

type line struct{ offset, size int64 }

func (o *Origin) String() string {
	if o == nil {
		return "none"
	}
	return fmt.Sprintf("episodes %.12s of run %s", o.Input.Digest, o.RunID)
}

// index finds where each record lies in the file. Like the methods below, it accepts a nil Origin.
func (o *Origin) index() error {
	if o == nil {
		return nil
	}
	file, err := os.Open(o.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	o.lines = map[originKey][]line{}
	for decoder := json.NewDecoder(file); ; {
		var record struct{ Episode episodes.Row }
		offset := decoder.InputOffset()
		if err := decoder.Decode(&record); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", o.path, err)
		}
		row := record.Episode
		key := o.key(row.Dataset, row.Policy, row.Variant, row.TaskID)
		o.lines[key] = append(o.lines[key], line{offset, decoder.InputOffset() - offset})
	}
}

func (o *Origin) key(dataset, policy, variant, task string) originKey {
	if !o.Regrade {
		return originKey{task: task}
	}
	return originKey{dataset, policy, variant, task}
}

func (o *Origin) records(c *Combination, taskID string) []line {
	return o.lines[o.key(c.Dataset.Name, c.Policy.Name, c.Variant.Name, taskID)]
}

// attempts returns how many episodes a task has, if it would otherwise have usual.
func (o *Origin) attempts(c *Combination, taskID string, usual int) int {
	if o == nil {
		return usual
	}
	if n := len(o.records(c, taskID)); o.Regrade || n == 0 {
		return n
	}
	return usual
}

func (o *Origin) parent(c *Combination, taskID string, attempt int) *episodes.Parent {
	if o == nil {
		return nil
	}
	lines := o.records(c, taskID)
	at := lines[attempt%len(lines)]
	return &episodes.Parent{Regrade: o.Regrade, Replay: o.Replay, Load: func() (record episodes.Record, err error) {
		file, err := os.Open(o.path)
		if err != nil {
			return record, err
		}
		defer func() { _ = file.Close() }()
		err = json.NewDecoder(io.NewSectionReader(file, at.offset, at.size)).Decode(&record)
		return record, err
	}}
}
