package plan

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

// Derivation makes the plan of a new run from a stored one. Of its Request, Source replaces the
// dataset when regrading, and Policies and Attempts are a branch's.
type Derivation struct {
	Request
	From  *Manifest
	Store blob.Store
	// Location is the stored run's folder or bucket.
	Location string
	// Replay is as in episodes.Parent.
	Replay bool
	// Cache is the folder for downloads and for copies of inputs, and Scratch is a folder that outlasts the plan.
	Cache, Scratch string
}

// Branch plans continuations of a record from the state after one of its steps.
func (d Derivation) Branch(ctx context.Context, record episodes.Record, step int) (*Plan, []string, error) {
	if err := d.adoptAgent(ctx, &record.Episode); err != nil {
		return nil, nil, err
	}
	row, from := record.Episode, d.From.Spec
	if step < 0 || step >= len(record.Steps) {
		return nil, nil, fmt.Errorf("--step %d: episode %s has %d steps, numbered from 0", step, row.EpisodeID, len(record.Steps))
	}
	record.Steps = record.Steps[:step+1]
	i := slices.IndexFunc(from.Datasets, func(d Dataset) bool { return d.Name == row.Dataset })
	if i < 0 {
		return nil, nil, fmt.Errorf("the run has no copy of the dataset %q", row.Dataset)
	}
	dataset, err := d.storedDataset(ctx, from.Datasets[i])
	if err != nil {
		return nil, nil, err
	}
	settings := d.settingsOf(row, &from.Datasets[i])
	// Its own grader stays the dataset's, so that KeepChecks has no say over it.
	dataset.Settings = d.ownSettings(from.Datasets[i].Settings)
	maps.DeleteFunc(dataset.Settings, func(key string, _ json.RawMessage) bool { return !slices.Contains(graderFileKeys, key) })
	spec := Spec{
		Datasets: []Dataset{dataset}, Tasks: []string{Literal(row.TaskID)},
		Attempts: d.Attempts, Seed: d.Seed, Settings: settings, KeepChecks: from.KeepChecks,
	}
	for _, name := range d.Policies {
		spec.Policies = append(spec.Policies, Policy{Name: name, Spec: name, MountsAgent: row.Agent != ""})
	}
	p, warnings, err := d.plan(ctx, spec, false, func(yield func(episodes.Record, error) bool) { yield(record, nil) })
	if err == nil && !p.Combinations[0].Recipe(p.Combinations[0].FirstTask).Converses() {
		err = fmt.Errorf("task %q has one turn and no shell, so there is no state to go back to", row.TaskID)
	}
	return p, warnings, err
}

// storedDataset returns a dataset that is read from the stored run's copy of one.
func (d Derivation) storedDataset(ctx context.Context, was Dataset) (Dataset, error) {
	now := Dataset{Name: was.Name, Split: was.Split, Filter: was.Filter, Format: was.Format, Legacy: was.Legacy}
	paths, err := was.fetch(func(in Input) (string, error) { return in.fetch(ctx, d.Store, d.Cache) })
	if err != nil {
		return now, err
	}
	if now.Source = paths[0]; len(paths) > 1 {
		now.Source = was.Source
	}
	if was.Input.File != "" {
		now.copies = paths
	}
	return now, nil
}

// Literal is the pattern that matches an id and no other.
func Literal(id string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(id)
}

// ownSettings returns a dataset's own settings with the flags' values in place of theirs. A flag's
// grader or rubric replaces one of either kind, and is then the dataset's own.
func (d Derivation) ownSettings(was Values) Values {
	own := maps.Clone(was)
	d.dropMovedKeys(own)
	for key := range was {
		if d.Settings[key] != nil && key != agentKey {
			own[key] = d.Settings[key]
		}
	}
	for i, key := range graderFileKeys {
		if other := graderFileKeys[1-i]; was[other] != nil && d.Settings[key] != nil && d.Settings[other] == nil {
			own[key] = d.Settings[key]
			delete(own, other)
		}
	}
	return own
}

// settingsOf returns an episode's settings, less those of its model unless the branch has the same.
// A dataset's own prompts are part of its tasks, and stay.
func (d Derivation) settingsOf(row episodes.Row, dataset *Dataset) Values {
	values, sameModel := dataset.Over(d.From.Settings), false
	for _, entry := range d.From.Policies {
		if entry.Name == row.Policy {
			values, sameModel = merge(values, entry.Settings), slices.Equal(d.Policies, []string{entry.Spec})
		}
	}
	for _, variant := range d.From.Variants {
		if variant.Name == row.Variant {
			values = merge(values, variant.Settings)
		}
	}
	values.PinUserServer()
	defaults, _ := Values{}.Settings() // These and the run's own have been parsed before.
	maps.DeleteFunc(values, func(key string, value json.RawMessage) bool {
		alone, _ := Values{key: value}.Settings()
		ownPrompt := dataset.Settings[key] != nil && (key == "system_prompt" || key == "prompt_template")
		return !sameModel && !ownPrompt && !reflect.DeepEqual(alone.Model, defaults.Model)
	})
	if row.Agent == "" {
		delete(values, agentKey)
	}
	d.dropMovedKeys(values)
	return values
}

func (d Derivation) plan(ctx context.Context, spec Spec, regrade bool, records iter.Seq2[episodes.Record, error]) (*Plan, []string, error) {
	origin := &Origin{RunID: d.From.RunID, Regrade: regrade, Replay: d.Replay, path: filepath.Join(d.Scratch, "origin.jsonl")}
	err := writeRecords(origin.path, records)
	if err == nil {
		origin.Input, err = fileInput(ctx, origin.path)
	}
	if err == nil {
		d.Settings, err = d.keepAgents(spec.Settings)
	}
	if err == nil {
		err = spec.override(d.Settings)
	}
	if err != nil {
		return nil, nil, err
	}
	spec.Origin, spec.Agents, spec.files = origin, d.From.Agents, d.Files
	p, warnings, err := checked(ctx, spec, d.Cache, false, true, nil)
	if err == nil && regrade {
		err = d.checkChanged(ctx, p)
	}
	if err != nil {
		return nil, nil, err
	}
	p.parentStore = d.Store
	p.private = append(slices.Clone(d.From.HostImage.Hidden), d.Location)
	p.private = append(p.private, d.sweepFiles()...)
	for _, dataset := range d.From.Datasets {
		if _, err := os.Stat(datasets.Root(dataset.Source)); err == nil {
			p.private = append(p.private, datasets.Root(dataset.Source))
		}
	}
	return p, warnings, nil
}

// dropMovedKeys takes out of inherited settings each key whose server a flag has replaced. The user
// named that key for the old server.
func (d Derivation) dropMovedKeys(inherited Values) {
	for _, prefix := range []string{"", "judge_", "user_"} {
		if moved := d.Settings[prefix+"base_url"]; moved != nil && !bytes.Equal(moved, inherited[prefix+"base_url"]) {
			delete(inherited, prefix+"key_env")
		}
	}
}

func writeRecords(path string, records iter.Seq2[episodes.Record, error]) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	for record, err := range records {
		if err == nil {
			err = json.NewEncoder(file).Encode(record)
		}
		if err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return file.Close()
}
