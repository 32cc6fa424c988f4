// Package export writes a run's episodes in the formats that other tools read.
package export

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/textfile"
)

// ErrEmpty says that no episode was written.
var ErrEmpty = errors.New("there is nothing to export")

// ErrAmbiguous says that the filters leave more episodes than the format can hold.
var ErrAmbiguous = errors.New("the episodes must be chosen")

var formats = map[string]func(*exporter, *episodes.Record) error{
	"atif": (*exporter).atif, "chat": (*exporter).chat, "tokens": (*exporter).tokens, "predictions": (*exporter).predictions,
}

// Options choose a format and the episodes. An empty filter lets all through.
type Options struct {
	// Format is "atif", "chat", "tokens" or "predictions".
	Format string
	// Verdicts is by default pass and fail. Predictions are graded anew, so there it is all three.
	Verdicts                 []string
	Policy, Variant, Dataset string
	// Attempt counts from 0.
	Attempt *int
	// Metadata and Reasoning add to the chat format what some services refuse.
	Metadata, Reasoning bool
}

// Check refuses options that name no format or verdict.
func (o Options) Check() error {
	if formats[o.Format] == nil {
		return fmt.Errorf("unknown format %q: choose atif, chat, tokens or predictions", o.Format)
	}
	for _, verdict := range o.Verdicts {
		if !slices.Contains([]string{episodes.Pass, episodes.Fail, episodes.Error}, verdict) {
			return fmt.Errorf("unknown verdict %q: choose pass, fail or error", verdict)
		}
	}
	return nil
}

func (o Options) admits(row *episodes.Row) bool {
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	return is(o.Policy, row.Policy) && is(o.Variant, row.Variant) && is(o.Dataset, row.Dataset) &&
		(o.Attempt == nil || *o.Attempt == row.Attempt) &&
		(len(o.Verdicts) == 0 || slices.Contains(o.Verdicts, row.Verdict))
}

// Result counts what an export did.
type Result struct {
	// Read counts the episodes that were looked at, and Written those that came out.
	Read, Written int
	// Notes say what was left out, other than by a filter.
	Notes []string
}

// Sink takes one episode's line of JSON, or in the chat format a line for each of its stages. It must not keep the bytes.
type Sink func(episodeID string, line []byte) error

type exporter struct {
	Options
	Result
	taskPrompt func(row *episodes.Row, stage string) ([]episodes.ChatMessage, error)
	sink       Sink
	skipped    map[string]int
	// artifact reads a kept file by its digest, and predicted holds the tasks that have a prediction.
	artifact  func(digest string) ([]byte, error)
	predicted map[string]bool
}

// Export gives sink each chosen episode, holding one Parquet part in memory at a time. It works
// while the run is going. If no episode comes out, the error is ErrEmpty.
func (r *Run) Export(ctx context.Context, options Options, sink Sink) (Result, error) {
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	x := &exporter{Options: options, sink: sink, skipped: map[string]int{}, predicted: map[string]bool{}}
	x.artifact = func(digest string) ([]byte, error) { return r.Store.Artifact(ctx, digest) }
	x.taskPrompt = func(row *episodes.Row, stage string) ([]episodes.ChatMessage, error) {
		return r.taskPrompt(ctx, row, stage)
	}
	manifest, err := r.Manifest(ctx)
	if err != nil {
		return Result{}, err
	}
	for record, err := range r.Store.All(ctx) {
		if err == nil {
			err = x.one(ctx, &record)
		}
		if err != nil {
			return x.Result, err
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(x.skipped)) {
		x.Notes = append(x.Notes, fmt.Sprintf("left out %d that %s", x.skipped[reason], reason))
	}
	if x.Read < manifest.Episodes {
		x.Notes = append(x.Notes, fmt.Sprintf("the run is not finished: its tables hold %d of its %d episodes", x.Read, manifest.Episodes))
	}
	if x.Written == 0 {
		if x.Read > 0 && len(x.skipped) == 0 {
			x.Notes = append(x.Notes, fmt.Sprintf("the filters match none of the %d episodes", x.Read))
		}
		return x.Result, fmt.Errorf("%w: %s", ErrEmpty, strings.Join(x.Notes, "; "))
	}
	return x.Result, nil
}

func (x *exporter) one(ctx context.Context, record *episodes.Record) error {
	x.Read++
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !x.admits(&record.Episode):
		return nil
	case record.Episode.Verdict == episodes.Error && len(x.Verdicts) == 0 && x.Format != "predictions":
		return x.skip("ended in error, which --verdict error includes")
	}
	if err := formats[x.Format](x, record); errors.Is(err, errNoTask) {
		return x.skip("had no prompt, since the run has no copy of the task")
	} else if err != nil {
		return fmt.Errorf("episode %s: %w", record.Episode.EpisodeID, err)
	}
	return nil
}

func (x *exporter) opening(record *episodes.Record) ([]episodes.ChatMessage, error) {
	return record.Opening(func(stage string) ([]episodes.ChatMessage, error) { return x.taskPrompt(&record.Episode, stage) })
}

func (x *exporter) skip(reason string) error {
	x.skipped[reason]++
	return nil
}

func (x *exporter) write(record *episodes.Record, values ...any) error {
	var lines []byte
	for _, value := range values {
		line, err := textfile.Marshal(value)
		if err != nil {
			return err
		}
		lines = append(append(lines, line...), '\n')
	}
	x.Written++
	return x.sink(record.Episode.EpisodeID, lines)
}

// labels are the columns by which a trainer weighs and groups an episode.
type labels struct {
	EpisodeID  string   `json:"episode_id"`
	GroupID    string   `json:"group_id"`
	Dataset    string   `json:"dataset"`
	TaskID     string   `json:"task_id"`
	Policy     string   `json:"policy"`
	Variant    string   `json:"variant"`
	Attempt    int      `json:"attempt"`
	Verdict    string   `json:"verdict"`
	Reward     *float64 `json:"reward"`
	StopReason string   `json:"stop_reason"`
}

func labelsOf(e *episodes.Row) labels {
	return labels{e.EpisodeID, e.GroupID, e.Dataset, e.TaskID, e.Policy, e.Variant, e.Attempt, e.Verdict, e.Reward, e.StopReason}
}
