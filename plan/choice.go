package plan

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// Unsupported is a chosen task that needs what Reprise does not offer, and that a run leaves out.
type Unsupported struct {
	Task string `json:"task"`
	Need string `json:"need"`
}

// matches is path.Match, except that a slash in an id is an ordinary character.
func matches(pattern, id string) bool {
	ok, _ := path.Match(strings.ReplaceAll(pattern, "/", "\x00"), strings.ReplaceAll(id, "/", "\x00"))
	return ok || pattern == id
}

func matchesAny(patterns []string, id string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, id) })
}

// wants reports whether Tasks and Exclude let a task through.
func (s Spec) wants(id string) bool {
	return (len(s.Tasks) == 0 || matchesAny(s.Tasks, id)) && !matchesAny(s.Exclude, id)
}

// errEnough ends a pass over a dataset that has found what it looks for.
var errEnough = errors.New("the rest of the dataset is not needed")

// choose returns the positions of the tasks that Tasks, Exclude and Limit select.
func (s Spec) choose(ctx context.Context, set *datasets.Index) (chosen Ranges, err error) {
	count := 0
	err = set.EachIdentity(ctx, func(position int, task datasets.Identity) error {
		if s.Limit > 0 && count == s.Limit {
			return errEnough
		}
		if !set.IsSkipped(position) && s.wants(task.ID) {
			chosen.add(position)
			count++
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return chosen, err
}

// checkPatterns refuses a pattern that is malformed.
func (s Spec) checkPatterns() error {
	for flag, patterns := range map[string][]string{"--tasks": s.Tasks, "--exclude": s.Exclude} {
		for _, pattern := range patterns {
			if _, err := path.Match(pattern, ""); err != nil {
				return fmt.Errorf("%s %q: %w", flag, pattern, err)
			}
		}
	}
	return nil
}

// tolerance returns the datasets.Options.Tolerate for reading a source. It lets through all that settle
// has yet to decide on, but not a broken row that is wanted: the reader's error has its line.
func (s Spec) tolerance(source datasets.Source) func(id string, fault error) bool {
	return func(id string, fault error) bool {
		return source.Files == nil || !s.wants(id) || errors.As(fault, new(*datasets.UnsupportedError))
	}
}

// settle refuses a dataset for those of its chosen tasks that could not be read, all at once, unless they
// are unsupported and may be skipped. It records in d the tasks that the run does without.
func (s Spec) settle(ctx context.Context, d *Dataset, set *datasets.Index) error {
	d.Unsupported, d.Unread, d.Excluded = nil, nil, 0
	skipped := map[string]datasets.Skipped{}
	for _, task := range set.Skipped {
		if skipped[task.ID] = task; task.Fault != nil && d.Input.File != "" { // The run's copy of a folder lacks them.
			d.Unread = append(d.Unread, task.ID)
		}
	}
	var faults []error
	chosen := 0
	err := set.EachIdentity(ctx, func(_ int, position datasets.Identity) error {
		task, isSkipped := skipped[position.ID]
		unsupported, isUnsupported := errors.AsType[*datasets.UnsupportedError](task.Fault)
		switch {
		case !s.wants(position.ID):
			if len(s.Tasks) == 0 || matchesAny(s.Tasks, position.ID) {
				d.Excluded++
			}
		case s.Limit > 0 && chosen == s.Limit:
		case isUnsupported:
			d.Unsupported = append(d.Unsupported, Unsupported{position.ID, unsupported.Need})
		case task.Fault != nil:
			faults, chosen = append(faults, task.Fault), chosen+1
		case !isSkipped:
			chosen++
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(faults) > 0 && set.Len() > 1 {
		faults = append(faults, errors.New("--exclude leaves a task out"))
	}
	if len(d.Unsupported) > 0 && !s.SkipUnsupported {
		faults = append(faults, fmt.Errorf("%s: Reprise does not support %s; --skip-unsupported runs the others:\n  %s",
			d.Source, countTasks(len(d.Unsupported)), strings.Join(d.needs(), "\n  ")))
	}
	return errors.Join(faults...)
}

// needs names all of the dataset's Unsupported tasks, with a line for each need.
func (d *Dataset) needs() []string {
	var byNeed taskMessages
	for _, task := range d.Unsupported {
		byNeed.add("needs "+task.Need, task.Task)
	}
	return byNeed.lines(len(d.Unsupported))
}

// unmatched says so if a pattern matches no task of the plan's datasets, not even one that could not be read.
func (p *Plan) unmatched(ctx context.Context, pattern string) (complaint string, _ error) {
	for _, set := range p.datasets {
		err := set.EachIdentity(ctx, func(_ int, task datasets.Identity) error {
			if matches(pattern, task.ID) {
				return errEnough
			}
			return nil
		})
		if errors.Is(err, errEnough) {
			return "", nil
		} else if err != nil {
			return "", err
		}
	}
	first, err := p.datasets[0].Identity(0)
	return fmt.Sprintf("%q matches no task; ids look like %q", pattern, first.ID), err
}

// checkChoice refuses a pattern of Tasks that matches nothing, and a choice that leaves no task.
func (p *Plan) checkChoice(ctx context.Context) error {
	if p.Spec.Origin != nil { // Its tasks are those of its records.
		return nil
	}
	for _, pattern := range p.Spec.Tasks {
		if complaint, err := p.unmatched(ctx, pattern); err != nil {
			return err
		} else if complaint != "" {
			return errors.New("--tasks " + complaint)
		}
	}
	var reasons []string
	for i, chosen := range p.chosen {
		if len(chosen) > 0 {
			return nil
		}
		d := &p.Spec.Datasets[i]
		if reasons = append(reasons, d.needs()...); d.Excluded > 0 {
			reasons = append(reasons, fmt.Sprintf("--exclude leaves out %s of %s", countTasks(d.Excluded), d.Name))
		}
	}
	if len(reasons) == 0 {
		return errors.New("none of the chosen tasks can be graded")
	}
	return fmt.Errorf("no task is left to run: %s", strings.Join(reasons, "; "))
}

// omissions warns of the tasks that the run does without, and of an Exclude that may be misspelt.
func (p *Plan) omissions(ctx context.Context) (warnings []string, _ error) {
	for i, set := range p.datasets {
		ungradable := slices.DeleteFunc(slices.Clone(set.Skipped), func(task datasets.Skipped) bool { return task.Fault != nil })
		if len(ungradable) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: %d tasks cannot be graded and are left out, such as %s: %s",
				set.Name, len(ungradable), ungradable[0].ID, ungradable[0].Reason))
		}
		if d := &p.Spec.Datasets[i]; len(d.Unsupported) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s: leaving out %s that Reprise does not support: %s",
				d.Name, countTasks(len(d.Unsupported)), strings.Join(d.needs(), "; ")))
		}
	}
	if p.Spec.Origin != nil {
		return warnings, nil
	}
	for _, pattern := range p.Spec.Exclude {
		if complaint, err := p.unmatched(ctx, pattern); err != nil {
			return nil, err
		} else if complaint != "" {
			warnings = append(warnings, "--exclude "+complaint)
		}
	}
	return warnings, nil
}
