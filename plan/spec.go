// Package plan turns what a user asks for into the numbered episodes of a run, and keeps the run's
// description and inputs in its store so that any worker can number them the same way.
package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
	"github.com/reprise/reprise/episodes/policy/cheats"
)

const samplesPrefix = "samples:"

// Spec describes a run: every dataset, with every policy, in every variant.
type Spec struct {
	Datasets []Dataset `json:"datasets"`
	Policies []Policy  `json:"policies"`
	Variants []Variant `json:"variants"`
	// Settings apply wherever the dataset, the policy and the variant are silent.
	Settings Values `json:"settings"`
	// Agents holds the agents by the IDs that the agent setting has.
	Agents map[string]PinnedAgent `json:"agents,omitempty"`
	// Attempts is the number for each task. Zero means one, or all the rows of a samples file.
	Attempts int `json:"attempts,omitempty"`
	// Tasks holds patterns for the ids to run, and Limit keeps the first so many of each dataset.
	Tasks []string `json:"tasks,omitempty"`
	Limit int      `json:"limit,omitempty"`
	// Exclude holds patterns for the ids to leave out. SkipUnsupported leaves out the tasks that would be refused as unsupported.
	Exclude         []string `json:"exclude,omitempty"`
	SkipUnsupported bool     `json:"skip_unsupported,omitempty"`
	// Seed, if set, makes the episodes' seeds the same in every run.
	Seed *int64 `json:"seed,omitempty"`
	// Partial lets a samples file leave out tasks, and a regrading episodes, which are then not scored.
	Partial bool `json:"partial,omitempty"`
	// KeepChecks, unless it is zero, says which tasks are not graded by the run's grader or rubric:
	// those whose own checks rank so high or higher. It has no say over a dataset's own grader or rubric.
	KeepChecks datasets.Checks `json:"keep_checks,omitempty"`
	// Origin is set for a branch or a regrading.
	Origin *Origin `json:"origin,omitempty"`

	// files are those that its settings were read from, on this host.
	files []string
}

// Dataset is one of a run's datasets. A user gives Source, which is a name, a path or a pattern, and may
// give Name, Split, Format and Settings; planning fills in the rest.
type Dataset struct {
	Name   string `json:"name"`
	Source string `json:"source"`
	// Settings are the dataset's own, which win over the shared ones.
	Settings Values `json:"settings,omitempty"`
	// Split is the one that was read, and Filter is as in datasets.Source.
	Split  string `json:"split,omitempty"`
	Filter bool   `json:"split_by_field,omitempty"`
	// Format is that of --dataset-format, and Formats lists those that the tasks were read by.
	Format  string   `json:"dataset_format,omitempty"`
	Formats []string `json:"formats,omitempty"`
	// Graders lists those of its chosen tasks, under any of the run's settings.
	Graders []string `json:"graders,omitempty"`
	// Unsupported lists the chosen tasks that SkipUnsupported has left out, and Excluded counts those that Exclude has.
	Unsupported []Unsupported `json:"unsupported,omitempty"`
	Excluded    int           `json:"excluded,omitempty"`
	// Unread lists the rows that cannot be read and are not run, which whoever reads the run's copy passes over.
	Unread []string `json:"unread,omitempty"`
	// Legacy is as in datasets.Options.
	Legacy bool `json:"legacy,omitempty"`
	// Input is the run's copy. Where there are several Shards, those are the copies, and Input only identifies them all.
	Input  Input   `json:"input"`
	Shards []Input `json:"shards,omitempty"`

	// copies, if set, are files of rows in the cache, which are read in place of Source.
	copies []string
}

// label names the dataset in a message, even before it has been read.
func (d *Dataset) label() string { return cmp.Or(d.Name, d.Source) }

// Policy is one of a run's policies. Name goes in the policy column, and is Spec by default.
type Policy struct {
	Name     string `json:"name"`
	Spec     string `json:"policy"`
	Input    Input  `json:"input,omitzero"`
	Settings Values `json:"settings,omitempty"`
	// MountsAgent gives the agent to a policy that is no model, because its sandboxes must be those of one that is.
	MountsAgent bool `json:"mounts_agent,omitempty"`
}

// Variant is one combination of a sweep's settings. A run without any has one with no name.
type Variant struct {
	Name     string `json:"name"`
	Settings Values `json:"settings,omitempty"`
}

func (p Policy) samplesFile() (string, bool) { return strings.CutPrefix(p.Spec, samplesPrefix) }

// attempts is the most attempts that a policy makes at a task. A cheat is played once.
func (s Spec) attempts(p Policy) int {
	if cheats.Find(p.Spec) != nil {
		return 1
	}
	if s.Attempts > 0 {
		return s.Attempts
	}
	if _, ok := p.samplesFile(); ok {
		return math.MaxInt
	}
	return 1
}

// override lays the values of flags over the shared settings.
func (s *Spec) override(flags Values) error {
	for _, variant := range s.Variants {
		for key := range flags {
			if variant.Settings[key] != nil {
				return fmt.Errorf("the sweep varies %s, so a flag cannot set it", key)
			}
		}
	}
	s.Settings = merge(s.Settings, flags)
	return nil
}

func (s Spec) check() error {
	if len(s.Policies) == 0 {
		return errors.New("no policy is given; add one, such as --policy oracle")
	}
	for i, p := range s.Policies {
		if slices.ContainsFunc(s.Policies[:i], func(q Policy) bool { return q.Name == p.Name }) {
			return fmt.Errorf("the policy %s is given twice; in a sweep, give each a name", p.Name)
		}
		for key := range p.Settings {
			if s.Variants[0].Settings[key] != nil {
				return fmt.Errorf("the sweep varies %s, so the policy %s cannot set it", key, p.Name)
			}
		}
	}
	for i := range s.Datasets {
		if err := s.checkClashes(&s.Datasets[i]); err != nil {
			return err
		}
	}
	return s.checkPatterns()
}

// differences lists the ways in which a later command is not the same run as s.
func (s Spec) differences(now Spec) []string {
	var found []string
	differ := func(what string, was, is any) {
		if was, is := fmt.Sprint(was), fmt.Sprint(is); was != is {
			found = append(found, fmt.Sprintf("%s was %s and is now %s", what, was, is))
		}
	}
	differ("--tasks", orUnset(strings.Join(s.Tasks, ",")), orUnset(strings.Join(now.Tasks, ",")))
	differ("--exclude", orUnset(strings.Join(s.Exclude, ",")), orUnset(strings.Join(now.Exclude, ",")))
	differ("--limit", orUnset(s.Limit), orUnset(now.Limit))
	differ("what it starts from", s.Origin, now.Origin)
	differ("--seed", s.seedText(), now.seedText())
	differ("the number of datasets", len(s.Datasets), len(now.Datasets))
	differ("the number of policies", len(s.Policies), len(now.Policies))
	differ("the number of variants", len(s.Variants), len(now.Variants))
	if len(found) > 0 {
		return found
	}
	for i, was := range s.Datasets {
		is := now.Datasets[i]
		if was.Input.Digest != is.Input.Digest {
			differ("the dataset", was.Input.describe(was.Source), is.Input.describe(is.Source))
		}
		if was.Legacy != is.Legacy {
			found = append(found, "an earlier release read "+was.Name+" by other formats")
		}
		if was.Filter || is.Filter {
			differ("--split", orUnset(was.Split), orUnset(is.Split))
		}
		if was.Format != is.Format && !slices.Equal(was.Formats, is.Formats) {
			differ("--dataset-format", orUnset(was.Format), orUnset(is.Format))
		}
	}
	for i, was := range s.Policies {
		is := now.Policies[i]
		if was.Input.Digest == "" || was.Input.Digest != is.Input.Digest {
			differ("--policy", was.Input.describe(was.Spec), is.Input.describe(is.Spec))
		}
		if now.attempts(was) < s.attempts(was) {
			found = append(found, fmt.Sprintf("--attempts was %v and is now %v, but it may only grow", orUnset(s.Attempts), orUnset(now.Attempts)))
		}
		for j, variant := range s.Variants {
			for k := range s.Datasets {
				found = append(found, changedSettings(&s.Datasets[k], &now.Datasets[k],
					s.values(&s.Datasets[k], was, variant), now.values(&now.Datasets[k], is, now.Variants[j]))...)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// changedSettings lists the settings of one combination that a resume may not change, and that differ.
func changedSettings(was, is *Dataset, before, after Values) (found []string) {
	for _, setting := range Known {
		key := setting.key()
		what, from, to := flagName(key), brief(before[key]), brief(after[key])
		if key == agentKey {
			from, to = cmp.Or(before.agent(), NoAgent), cmp.Or(after.agent(), NoAgent)
		}
		if was.Settings[key] != nil || is.Settings[key] != nil {
			what = key + " of the dataset " + was.Name
		}
		if !setting.mayChange && from != to {
			found = append(found, fmt.Sprintf("%s was %s and is now %s", what, from, to))
		}
	}
	// The same grader may now apply to other tasks.
	if len(found) == 0 && was.hasOwnGrader() != is.hasOwnGrader() {
		found = append(found, "the grader or rubric of "+was.Name+" has moved between its own settings and the shared ones")
	}
	return found
}

func (s Spec) seedText() string {
	if s.Seed == nil {
		return "unset"
	}
	return fmt.Sprint(*s.Seed)
}

func orUnset[T comparable](value T) any {
	if value == *new(T) {
		return "unset"
	}
	return value
}
