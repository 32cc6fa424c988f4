package plan

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets"
)

// graderFileKeys are the settings that replace a task's own checks. They exclude each other.
var graderFileKeys = []string{"grader", "rubric"}

func flagName(key string) string { return "--" + strings.ReplaceAll(key, "_", "-") }

// hasOwnGrader reports whether the dataset's own settings have a grader or a rubric.
func (d *Dataset) hasOwnGrader() bool {
	return slices.ContainsFunc(graderFileKeys, func(key string) bool { return d.Settings[key] != nil })
}

// Over returns the dataset's own settings laid over shared ones. Its own grader or rubric takes
// the place of a shared one of either kind.
func (d *Dataset) Over(shared Values) Values {
	values := merge(shared)
	if d.hasOwnGrader() {
		for _, key := range graderFileKeys {
			delete(values, key)
		}
	}
	maps.Copy(values, d.Settings)
	return values
}

// values returns the settings of one dataset with one policy in one variant.
func (s Spec) values(d *Dataset, p Policy, v Variant) Values {
	return merge(d.Over(s.Settings), p.Settings, v.Settings)
}

// layers returns all of the spec's sets of values.
func (s *Spec) layers() []*Values {
	layers := []*Values{&s.Settings}
	for i := range s.Datasets {
		layers = append(layers, &s.Datasets[i].Settings)
	}
	for i := range s.Policies {
		layers = append(layers, &s.Policies[i].Settings)
	}
	for i := range s.Variants {
		layers = append(layers, &s.Variants[i].Settings)
	}
	return layers
}

// checkClashes refuses a setting of a dataset's that the sweep also varies, or that a policy sets
// to another value, since neither is the more specific.
func (s Spec) checkClashes(d *Dataset) error {
	for _, key := range slices.Sorted(maps.Keys(d.Settings)) {
		if s.Variants[0].Settings[key] != nil {
			return fmt.Errorf("the sweep varies %s, so the dataset %s cannot set it", key, d.label())
		}
		for _, p := range s.Policies {
			if other := p.Settings[key]; other != nil && !bytes.Equal(other, d.Settings[key]) {
				return fmt.Errorf("both the dataset %s and the policy %s set %s, to different values; take it out of one", d.label(), p.Name, key)
			}
		}
	}
	return nil
}

// shadowedFlags warns of each flag, given by its key, for which some datasets have another value.
func (s Spec) shadowedFlags(keys []string) (warnings []string) {
	for _, key := range keys {
		var names []string
		for i := range s.Datasets {
			if d := &s.Datasets[i]; !bytes.Equal(d.Over(s.Settings)[key], s.Settings[key]) {
				names = append(names, d.label())
			}
		}
		if len(names) > 0 {
			warnings = append(warnings, fmt.Sprintf("%s does not apply to %s: a dataset's own setting wins over a flag", flagName(key), strings.Join(names, ", ")))
		}
	}
	return warnings
}

// keptChecks returns the KeepChecks by which the shared grader or rubric goes to the datasets that have
// the least to be graded by, among those that have no other of their own. sets follows s.Datasets.
func (s Spec) keptChecks(sets []*datasets.Index) datasets.Checks {
	least := datasets.Tests
	for i, set := range sets {
		own := s.Datasets[i].Settings
		if slices.ContainsFunc(graderFileKeys, func(key string) bool { return own[key] != nil && !bytes.Equal(own[key], s.Settings[key]) }) {
			continue
		}
		least = min(least, set.Checks)
	}
	if least == datasets.Tests {
		return datasets.NoChecks
	}
	return least + 1
}
