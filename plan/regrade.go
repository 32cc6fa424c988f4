package plan

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/episodes/policy"
)

// policyKeys are the settings that shape only what a policy does, which a regrading takes as recorded.
var policyKeys = []string{
	"max_steps", "max_total_tokens", "max_model_time", "max_sandbox_time",
	"api", "temperature", "top_p", "max_tokens", "stop", "extra", "system_prompt", "prompt_template", "tools",
}

// graderKeys are the settings that shape only how an episode is graded.
var graderKeys = []string{"grader", "rubric", "grading", "reward", "judge", "judge_base_url", "judge_key_env", "verifier_timeout", "allow_verifier"}

const partialAdvice = "--partial grades the rest"

// Regrade plans one episode for each of the records, with the datasets as they are now. Unless the
// request is Partial, it refuses if any of them cannot be graded again.
func (d Derivation) Regrade(ctx context.Context, records iter.Seq2[episodes.Record, error]) (*Plan, []string, error) {
	spec, notes, err := d.regradeSpec(ctx)
	if err != nil {
		return nil, nil, err
	}
	recorded := 0
	for record, err := range records {
		if err != nil {
			return nil, nil, err
		}
		recorded++
		if err := d.adoptAgent(ctx, &record.Episode); err != nil {
			return nil, nil, err
		}
		// A service's run.json does not list the policies of its rollouts.
		if name := record.Episode.Policy; !slices.ContainsFunc(spec.Policies, func(p Policy) bool { return p.Name == name }) {
			spec.Policies = append(spec.Policies, Policy{Name: name, Spec: "nop", MountsAgent: strings.Contains(name, ":")})
		}
	}
	spec.Variants = d.From.Variants
	if recorded < d.From.Episodes && !d.Partial {
		return nil, nil, fmt.Errorf("the run is not finished: its tables have %d of its %d episodes. Resume it first; --partial grades those", recorded, d.From.Episodes)
	}
	p, warnings, err := d.plan(ctx, spec, true, records)
	if err != nil {
		return nil, nil, err
	}
	note, err := d.checkLost(p)
	if err != nil {
		return nil, nil, err
	}
	return p, slices.Concat(notes, note, warnings), d.checkRecords(ctx, p)
}

// regradeSpec describes the stored run with its datasets as they are now, and with no policy that acts.
func (d Derivation) regradeSpec(ctx context.Context) (spec Spec, notes []string, err error) {
	spec = d.From.Spec
	spec.Datasets, spec.Policies, spec.Settings = slices.Clone(spec.Datasets), slices.Clone(spec.Policies), maps.Clone(spec.Settings)
	spec.KeepChecks, spec.Partial = datasets.NoChecks, spec.Partial || d.Partial
	replacements, err := d.replacements()
	if err != nil {
		return spec, nil, err
	}
	for _, key := range policyKeys {
		if value := d.Settings[key]; value != nil && !bytes.Equal(value, spec.Settings[key]) {
			return spec, nil, fmt.Errorf("%s would change nothing, since regrade asks no policy to act", flagName(key))
		}
	}
	for i, was := range spec.Datasets {
		now := Dataset{Name: was.Name, Source: was.Source, Split: cmp.Or(d.Split, was.Split), Format: was.Format}
		if replacements != nil {
			with := replacements[i]
			now.Source, now.Split, now.Format = with.Source, cmp.Or(d.Split, with.Split), with.Format
			was.Settings = with.Settings
		} else if !datasets.Exists(was.Source) {
			notes = append(notes, fmt.Sprintf("%s is not here, so the tests are those that the run kept; --dataset names others", was.Source))
			if now, err = d.storedDataset(ctx, was); err != nil {
				return spec, nil, err
			}
		}
		now.Format, now.Legacy, now.Settings = cmp.Or(d.Format, now.Format), false, d.ownSettings(was.Settings)
		if now.Settings["verifier_timeout"] != nil && d.Settings["verifier_timeout"] == nil && d.Settings["timeout"] != nil && was.Input.File == "" {
			now.Settings["verifier_timeout"] = d.Settings["timeout"]
		}
		spec.Datasets[i] = now
	}
	if err := d.keepLegacy(ctx, &spec); err != nil {
		return spec, nil, err
	}
	d.dropMovedKeys(spec.Settings)
	// Only tests are run here, so a new limit is theirs. The run's own was that of a step.
	timeout := d.Settings["timeout"]
	if timeout != nil && slices.ContainsFunc(d.From.Datasets, func(set Dataset) bool { return set.Input.File == "" }) {
		spec.Settings["verifier_timeout"] = timeout
	}
	for i, was := range spec.Policies {
		own := maps.Clone(was.Settings)
		d.dropMovedKeys(own)
		maps.DeleteFunc(own, func(key string, _ json.RawMessage) bool { // They would win over the flags.
			return d.Settings[key] != nil && key != agentKey || key == "verifier_timeout" && timeout != nil
		})
		spec.Policies[i] = Policy{Name: was.Name, Spec: "nop", Settings: own, MountsAgent: was.takesAgent() && len(spec.Agents) > 0}
	}
	return spec, notes, nil
}

// replacements returns the datasets that Source puts in the places of the stored run's, or nil if it is
// not given. Those of a sweep bring their own graderKeys, and have their other settings as recorded.
func (d Derivation) replacements() ([]Dataset, error) {
	stored, now := d.From.Datasets, []Dataset{{Source: d.Source}}
	switch {
	case d.Source == "":
		return nil, d.checkOneGrader(stored)
	case IsSweep(d.Source):
		sweep, err := ReadSweep(d.Source)
		if err != nil {
			return nil, err
		}
		if now = sweep.Datasets; len(now) != len(stored) {
			return nil, fmt.Errorf("%s has %d datasets, and the run has %d", d.Source, len(now), len(stored))
		}
	case len(stored) != 1:
		return nil, errors.New("--dataset cannot stand for the several datasets of this run; change them where they are, or name a sweep that lists them")
	}
	for i, was := range stored {
		if name := now[i].Name; name != "" && name != was.Name {
			return nil, fmt.Errorf("%s has the dataset %s where the run has %s; keep their names and their order", d.Source, name, was.Name)
		}
		own := Values{}
		maps.Copy(own, was.Settings)
		if IsSweep(d.Source) {
			for _, key := range graderKeys {
				if own[key] = now[i].Settings[key]; own[key] == nil {
					delete(own, key)
				}
			}
		}
		now[i].Settings = own
	}
	return now, d.checkOneGrader(now)
}

// checkOneGrader refuses a flag that would put one grader in the place of several datasets' different ones.
func (d Derivation) checkOneGrader(sets []Dataset) error {
	owners := slices.DeleteFunc(slices.Clone(sets), func(set Dataset) bool { return !set.hasOwnGrader() })
	owners = slices.CompactFunc(owners, func(a, b Dataset) bool {
		return bytes.Equal(a.Settings["grader"], b.Settings["grader"]) && bytes.Equal(a.Settings["rubric"], b.Settings["rubric"])
	})
	for _, key := range graderFileKeys {
		if d.Settings[key] != nil && len(owners) > 1 {
			return fmt.Errorf("%s would replace the different graders of %s and %s; name their sweep with --dataset to give each its own",
				flagName(key), owners[0].label(), owners[1].label())
		}
	}
	return nil
}

// checkChanged holds the datasets that differ from the stored run's to all that is asked of a new run's.
func (d Derivation) checkChanged(ctx context.Context, p *Plan) error {
	for i, now := range p.Spec.Datasets {
		if now.Input.Digest != d.From.Datasets[i].Input.Digest {
			if _, err := now.options(false, d.Cache).Read(ctx, p.sources[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLost refuses datasets that lack some of the recorded tasks. The episodes of a service's
// programs and inline tasks belong to no dataset, and are only noted.
func (d Derivation) checkLost(p *Plan) (notes []string, err error) {
	lost, homeless := -p.Episodes, 0
	for key, lines := range p.Spec.Origin.lines {
		if slices.ContainsFunc(p.Spec.Datasets, func(set Dataset) bool { return set.Name == key.dataset }) {
			lost += len(lines)
		} else {
			homeless += len(lines)
		}
	}
	if lost > 0 && !d.Partial {
		return nil, fmt.Errorf("the tasks of %d recorded episodes are not in the dataset as it is now; %s", lost, partialAdvice)
	}
	if lost+homeless > 0 {
		notes = append(notes, fmt.Sprintf("%d episodes are left out, as their tasks are in none of the datasets", lost+homeless))
	}
	return notes, nil
}

// checkRecords refuses to grade an answer against another question, or a state that is not the one that was graded.
func (d Derivation) checkRecords(ctx context.Context, p *Plan) error {
	storedTasks := sync.OnceValues(func() (map[[2]string]*datasets.Task, error) { return d.From.Tasks(ctx, d.Store, d.Cache) })
	var first error
	obstructed := 0
	for index := range p.Episodes {
		job, c, err := p.Job("", index)
		if err != nil {
			return err
		}
		record, err := job.Parent.Load()
		if err != nil {
			return err
		}
		row := &record.Episode
		was, template, sameFields := row.TaskDigest, PromptTemplate(row.Settings), true
		if was == "" || template != "" { // The row was an attempt at the run's copy of its task.
			stored, err := storedTasks()
			if err != nil {
				return err
			}
			task := cmp.Or(stored[[2]string{row.Dataset, row.TaskID}], job.Task)
			was, sameFields = cmp.Or(was, task.Digest), policy.TemplateFields(task, template) == policy.TemplateFields(job.Task, template)
		}
		if question, _ := datasets.SplitDigest(was); !sameFields || !strings.HasPrefix(job.Task.Digest, question) {
			if err := d.otherQuestion(row, c.Dataset, job.Task); err != nil {
				return err
			}
		}
		if err := episodes.CheckRegrade(&record, &job); err != nil {
			obstructed++
			if first == nil {
				first = fmt.Errorf("%s of task %q: %w", row.EpisodeID, row.TaskID, err)
			}
		}
	}
	if first != nil && !d.Partial {
		return fmt.Errorf("%d of %d episodes cannot be graded again, such as %w; %s, and records these as errors", obstructed, p.Episodes, first, partialAdvice)
	}
	return nil
}
